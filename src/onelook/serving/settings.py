"""What can be set about the server."""

from dataclasses import dataclass

from onelook.options import option


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    host: str = option("127.0.0.1", "the address to listen on; 0.0.0.0 lets other computers in")
    port: int = option(8000, "the port; 0 takes a free one", 0, 65_535)
    max_mb: float = option(32.0, "largest upload, in megabytes", 0.001)
    queue: int = option(32, "requests that may be under way at once; further ones get 503", 1)
