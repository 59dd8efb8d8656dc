"""A test handler that executes the command in its first attachment's URL."""

import os
import time
from pathlib import Path


def handle(event, context):
    command, _, argument = event["attachments"][0]["url"].partition(" ")
    match command:
        case "exit":
            os._exit(3)
        case "raise":
            raise ValueError(argument)
        case "allocate":
            bytes(3 * 2**30)
        case "hang":
            Path(argument, str(os.getpid())).touch()
            time.sleep(30)
        case "barrier":
            Path(argument, str(os.getpid())).touch()
            while len(list(Path(argument).iterdir())) < 3:
                time.sleep(0.01)
    print("noise on standard output")
    return {"parts": [[str(os.getpid()), *os.environ]]}
