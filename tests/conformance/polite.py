"""Counts steps. On SIGTERM it takes SAVE_SECONDS to write its checkpoint in WORK, and exits with EXIT."""

import json
import os
import signal
import sys
import time
from pathlib import Path

task = "{type}-{index}".format(**json.loads(os.environ["TF_CONFIG"])["task"])
checkpoint, told = Path(os.environ["WORK"], task), []
signal.signal(signal.SIGTERM, lambda *_: told.append(True))


def note(what):
    with Path(os.environ["WORK"], "journal").open("a") as journal:
        journal.write(f"{task} {what} {step} {os.environ.get('VERSION', '-')} {time.time()}\n")


step = int(checkpoint.read_text()) if checkpoint.exists() else 0
note("resumed")
while not told:
    time.sleep(0.05)
    step += 1
note("told")
time.sleep(float(os.environ.get("SAVE_SECONDS", 1)))
checkpoint.with_suffix(".new").write_text(str(step))
checkpoint.with_suffix(".new").replace(checkpoint)
note("saved")
sys.exit(int(os.environ.get("EXIT", 143)))
