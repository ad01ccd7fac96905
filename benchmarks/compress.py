"""What `compress` gains and loses, at 320 px. onelook alone; the peer is not needed.

python benchmarks/compress.py DATA OUT [--model starter] [--epochs 30] [--from-scratch]

OUT gets the runs `original` and `compressed`. With --from-scratch, a network as narrow at P3 is
also trained from random weights, with the same teacher and epochs, to show what pruning is worth.
"""

import argparse
import time
from pathlib import Path

import onelook
from onelook.compression.compress import MIMIC_WEIGHT


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--from-scratch", action="store_true")
    options = parser.parse_args()
    data, out = options.data, options.out

    start = time.perf_counter()
    original = onelook.train(
        data, model=options.model, imgsz=320, epochs=options.epochs, out=out / "original"
    )
    trained = time.perf_counter()
    result = onelook.compress(original.best, data, out=out / "compressed")
    print(f"training: {trained - start:.0f} s; compress: {time.perf_counter() - trained:.0f} s")
    for form in ("original", "original_int8", "pruned", "pruned_int8"):
        print("| {} | {:.1f} MB | {:.1f} ms | {:.3f} |".format(form, *getattr(result, form)))

    if options.from_scratch:
        p3_channels = onelook.load_model(result.run.best).spec.channels[2]
        distilled = onelook.train(
            data,
            width=p3_channels / 256,
            imgsz=320,
            teacher=original.best,
            mimic=MIMIC_WEIGHT,
            epochs=len(result.run.history),
            out=out / "distilled",
        )
        print(f"| distilled from scratch | | | {distilled.ap:.3f} |")


if __name__ == "__main__":
    main()
