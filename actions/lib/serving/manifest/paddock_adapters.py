"""A plugin for vLLM that fetches a shared adapter from the store at its first request.

It deletes no adapter, because vLLM dies if one that it has evicted cannot be read again.
"""

import asyncio
import json
import os
import re
import shutil
import threading
import zlib
from collections import defaultdict
from pathlib import Path

import numpy
from safetensors.numpy import save_file
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from vllm.lora.request import LoRARequest
from vllm.lora.resolver import LoRAResolver, LoRAResolverRegistry

CONFIG, FACTORS, INDEX = "adapter_config.json", "adapter_model.safetensors", "paddock.json"
NO_ADAPTER = "0" * 32
# A download goes on when its client leaves, and vLLM then lets the next request in.
LOCKS: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


def download(name: str, folder: Path) -> None:
    store = os.environ["PADDOCK_ADAPTER_STORE"]
    if not store.startswith("s3://"):
        for file in (INDEX, CONFIG, FACTORS):
            (folder / file).symlink_to(Path(store, name, file).resolve(strict=True))
        return
    import boto3
    from botocore.config import Config

    bucket, prefix = store.removeprefix("s3://").split("/", 1)
    client = boto3.Session().client(
        "s3",
        # The endpoint in the pod's Secret wins over that of paddock.yaml.
        endpoint_url=os.environ.get("AWS_ENDPOINT_URL"),
        config=Config(connect_timeout=5, read_timeout=20, retries={"max_attempts": 1}),
    )
    for file in (INDEX, CONFIG, FACTORS):
        client.download_file(bucket, f"{prefix}{name}/{file}", str(folder / file))


def verify(name: str, folder: Path) -> None:
    index = json.loads((folder / INDEX).read_text())
    checksums = {file["name"]: file["crc32"] for file in index["files"]}
    for file in (CONFIG, FACTORS):
        checksum = 0
        with (folder / file).open("rb") as stream:
            while piece := stream.read(1 << 20):
                checksum = zlib.crc32(piece, checksum)
        if (index["name"], checksums[file]) != (name, f"{checksum:08x}"):
            raise ValueError(f"{file} does not match its checksum")


def write_no_adapter(folder: Path) -> None:
    """vLLM needs one pair of factors, and ignores that of a module which the model lacks."""
    (folder / CONFIG).write_text('{"r": 1, "lora_alpha": 1, "target_modules": ["o_proj"]}')
    names = [f"base_model.model.none.o_proj.lora_{side}.weight" for side in "AB"]
    save_file({name: numpy.zeros((1, 1), "float32") for name in names}, folder / FACTORS)


def fetch(name: str) -> Path:
    folder = Path(os.environ["PADDOCK_ADAPTER_DISK"], name)
    if folder.exists():
        return folder
    partial = folder.with_suffix(".partial")
    # A container that was killed may have left it.
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        if name == NO_ADAPTER:
            write_no_adapter(partial)
        else:
            download(name, partial)
            verify(name, partial)
    except Exception as error:
        shutil.rmtree(partial)
        # vLLM answers with this message, and with a status that does not blame the request.
        raise RuntimeError(f"The adapter {name} could not be fetched: {error}") from error
    return partial.rename(folder)


def fetch_in_turn(name: str, lock: threading.Lock) -> Path:
    with lock:
        return fetch(name)


class Resolver(LoRAResolver):  # type: ignore[misc]
    async def resolve_lora(self, base_model_name: str, lora_name: str) -> LoRARequest | None:
        """vLLM numbers the adapter itself."""
        if not re.fullmatch("[0-9a-f]{32}", lora_name):
            return None
        folder = await asyncio.to_thread(fetch_in_turn, lora_name, LOCKS[lora_name])
        return LoRARequest(lora_name=lora_name, lora_int_id=1, lora_path=str(folder))


class RefuseLoading:
    """Closes the routes that load and unload adapters, which vLLM opens along with resolvers."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_closed = re.search("load_lora_adapter|/adapters", scope.get("path", ""))
        await (Response(status_code=404) if is_closed else self.app)(scope, receive, send)


def register() -> None:
    LoRAResolverRegistry.register_resolver("paddock", Resolver())
