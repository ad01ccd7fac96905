import sys

from onelook.cli.main import program

sys.exit(program())
