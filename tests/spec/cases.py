"""Faults that both `eagerfleet validate` and the API server must refuse: the spec, the path named, and a hint."""

HEAD = "apiVersion: eagerfleet.dev/v1\nkind: Cluster\nmetadata: {name: demo}\nspec: "

FAULTS = [
    ("{jobs: {worker: {replica: 3}}}", "spec.jobs.worker.replica", "did you mean 'replicas'"),
    ("{jobs: {worker: {}}, failuretimeout: 5s}", "spec.failuretimeout", "did you mean 'failureTimeout'"),
    ("{jobs: {worker: {resources: {limit: {}}}}}", "spec.jobs.worker.resources.limit", "did you mean 'limits'"),
    ("{jobs: {worker: {replicas: three}}}", "spec.jobs.worker.replicas", "whole number"),
    ("{jobs: {worker: {replicas: '3'}}}", "spec.jobs.worker.replicas", "whole number"),
    ("{jobs: {worker: {replicas: true}}}", "spec.jobs.worker.replicas", "whole number"),
    ("{jobs: {worker: {replicas: 1.5}}}", "spec.jobs.worker.replicas", "whole number"),
    ("{jobs: {worker: {replicas: -1}}}", "spec.jobs.worker.replicas", "greater than or equal to 0"),
    ("{jobs: {worker: {spares: 257}}}", "spec.jobs.worker.spares", "256"),
    ("{jobs: {my-worker: {}}}", "spec.jobs.my-worker", "did you mean 'my_worker'"),
    ("{jobs: {9lives: {}}}", "spec.jobs.9lives", "a letter"),
    ("{jobs: {}}", "spec.jobs", "at least 1"),
    ("{}", "spec.jobs", "required"),
    ("{jobs: [worker]}", "spec.jobs", "mapping"),
    ("{jobs: {" + ", ".join(f"j{n}: {{}}" for n in range(33)) + "}}", "spec.jobs", "at most 32"),
    ("{jobs: {a: {replicas: 4000}, b: {replicas: 97}}}", "spec.jobs", "at most 4096 tasks"),
    ("{jobs: {worker: {replicas: 513, command: [x]}}}", "spec.jobs", "addressing: Direct"),
    ("{jobs: {worker: {engine: numpi}}}", "spec.jobs.worker.engine", "did you mean 'numpy'"),
    ("{jobs: {worker: {engine: numpy, command: [x]}}}", "spec.jobs.worker.command", "engine: command"),
    ("{jobs: {worker: {command: python train.py}}}", "spec.jobs.worker.command", "a list"),
    ("{jobs: {worker: {command: ['']}}}", "spec.jobs.worker.command", "empty"),
    ("{jobs: {worker: {preload: [tensorflow]}}}", "spec.jobs.worker.preload", "engine: command"),
    ("{jobs: {worker: {command: [x], fileRoots: [/a]}}}", "spec.jobs.worker.fileRoots", "engine: numpy"),
    ("{jobs: {worker: {fileRoots: [relative]}}}", "spec.jobs.worker.fileRoots[0]", "absolute"),
    ("{jobs: {worker: {engine: command, spares: 1}}}", "spec.jobs.worker.spares", "needs a `command`"),
    ("{jobs: {worker: {env: {STEPS: 500}}}}", "spec.jobs.worker.env.STEPS", "quotes"),
    ("{jobs: {worker: {env: {TF_CONFIG: x}}}}", "spec.jobs.worker.env", "set for you"),
    ("{jobs: {worker: {}}, failureTimeout: 10}", "spec.failureTimeout", "10s"),
    ("{jobs: {worker: {}}, failureTimeout: soon}", "spec.failureTimeout", "10s"),
    ("{jobs: {worker: {}}, failureTimeout: 0s}", "spec.failureTimeout", "between"),
    ("{jobs: {worker: {}}, restartScope: cluster}", "spec.restartScope", "did you mean 'Cluster'"),
    ("{jobs: {worker: {}}, gang: {scheduler: scheduler-plugins, queue: q}}", "spec.gang", "Volcano"),
]

# What kubectl makes of each.
TEXTS = "2026-01-01 2026-01-01T10:00:00Z 1:30 1:30.5 = << 1e999 0x 0xFFFFFFFFFFFFFFFFF _1 ._5 1e 1.2.3 yEs nULL inf"
SPELLINGS = {
    **{text: text for text in [*TEXTS.split(), "a\tb"]},
    **dict.fromkeys(["y", "Y", "yes", "On", "TRUE", "!!bool 'y'"], True),
    **dict.fromkeys(["n", "N", "No", "OFF", "false"], False),
    **dict.fromkeys(["", "~", "null", "NULL"], None),
    **dict.fromkeys(["08", "010", "0o10", "0O10", "0X8", "0b1000", "+_8", "8.", "8e0", ".8e1", "!!int '8'"], 8),
    "1e-3": 0.001,
    "-.5": -0.5,
    ".5_0": 0.5,
    "09.5": 9.5,
    "1_000": 1000,
    "1234567e8": 123456700000000,
    "-010": -8,
    "'1e3'": "1e3",
    "!!str 1": "1",
    "! y": "y",
    "!mine 1": "1",
    "!!binary aGk=": "hi",
    "{on: a, 010: b, 1e3: c, 1.5: d, '<<': e}": {"true": "a", "8": "b", "1000": "c", "1.5": "d", "<<": "e"},
    "{a: 1, <<: [{a: 2, b: 2, c: 2}, {b: 3}], c: 1}": {"a": 2, "b": 2, "c": 1},
    "[&x 1, &x 2, *x]": [1, 2, 2],
}
SPELLINGS_FILE = HEAD + "".join(f"\n- {text}" for text in SPELLINGS)
