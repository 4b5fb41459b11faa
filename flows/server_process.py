"""The program that hosts a Prefect server on loopback: `python -m ... [PORT]`.

With a port it is a full server, which schedules runs and has a UI. Without, it serves one run.
"""

import asyncio
import socket
import sys

from unsupervised_core.engine.cluster.child_process import ParentPipe


async def serve(parent: ParentPipe, port: int | None = None) -> None:
    import uvicorn
    from filelock import FileLock
    from prefect.server.api.server import create_app

    from unsupervised_flows.server import server_folder

    try:
        listener = socket.create_server(("127.0.0.1", port or 0))
    except OSError:  # Another schedule's server may have it.
        listener = socket.create_server(("127.0.0.1", 0))
    # Two first runs at once must not both create the database.
    with FileLock(server_folder() / "start.lock"):
        app = create_app(ephemeral=port is None, final=True)
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=2))
        serving = asyncio.create_task(server.serve([listener]))
        while not (server.started or serving.done()):
            await asyncio.sleep(0.02)
    if server.started:
        parent.announce(f"http://127.0.0.1:{listener.getsockname()[1]}/api")
        await asyncio.to_thread(parent.wait)
        server.should_exit = True
    await serving


if __name__ == "__main__":
    parent = ParentPipe()
    asyncio.run(serve(parent, *map(int, sys.argv[1:])))
    parent.leave()
