"""Starts a script many times for the price of one import of its framework, which takes seconds.

`serve` imports what the script imports, and then forks for each `start`. The fork runs the unchanged
script with the starter's variables and standard streams. Only the standard library is used here, since
this file runs in the frameworks' environment.
"""

import contextlib
import json
import os
import socket
import sys


@contextlib.contextmanager
def preloaded(python, script, *modules):
    """The command that starts `script`. `modules` are those that its framework imports only on first use."""
    import subprocess
    import tempfile

    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/socket")
        listener.listen()
        command = [python, "-I", __file__, "serve", str(listener.fileno()), script, *modules]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as server:
            listener.close()
            try:
                yield [sys.executable, "-I", "-S", __file__, "start", address]
            finally:
                server.kill()


def serve(descriptor, script, *modules):
    import ast
    import gc
    import importlib
    import runpy

    with open(script, encoding="utf-8") as file:  # noqa: PTH123
        source = ast.parse(file.read())
    source.body = [line for line in source.body if isinstance(line, ast.Import | ast.ImportFrom)]
    exec(compile(source, script, "exec"), {})
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    listener = socket.socket(fileno=int(descriptor))
    while (starter := listener.accept()[0]) and os.fork():
        starter.close()
    for number, stream in enumerate(socket.recv_fds(starter, 1, 3)[1]):
        os.dup2(stream, number)
    os.environ.clear()
    os.environ.update(json.load(starter.makefile()))
    runpy.run_path(script, run_name="__main__")
    sys.stdout.flush()
    starter.sendall(b"done")
    os._exit(0)


def start(address):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"\0"], [0, 1, 2])
        server.sendall(json.dumps(dict(os.environ)).encode())
        server.shutdown(socket.SHUT_WR)
        sys.exit(server.recv(4) != b"done")


if __name__ == "__main__":
    {"serve": serve, "start": start}[sys.argv[1]](*sys.argv[2:])
