"""An inference server: one step on the GPU for each line from a client. Prints its port."""

import asyncio
import socket
import sys

from simulated_gpu import SimulatedGpu

gpu = SimulatedGpu()


def infer() -> None:
    gpu.launch(20, 10)
    gpu.wait("stream")


def serve_blocking(listener: socket.socket) -> None:
    client, _ = listener.accept()
    for line in client.makefile("rb"):
        infer()
        client.sendall(line)


async def serve_with_asyncio(listener: socket.socket) -> None:
    finished = asyncio.Event()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async for line in reader:
            infer()
            writer.write(line)
        finished.set()

    await asyncio.start_server(answer, sock=listener)
    await finished.wait()


def main() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    if sys.argv[1] == "asyncio":
        asyncio.run(serve_with_asyncio(listener))
    else:
        serve_blocking(listener)


if __name__ == "__main__":
    main()
