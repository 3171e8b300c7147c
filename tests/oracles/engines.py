"""Run Marian or Bergamot, in the Python 3.10 that `make test-oracles` installs them in.

Usage: engines.py train OPTIONS | marian OPTIONS | bergamot CONFIG. The last two translate the JSON
list of lines on standard input, and print a JSON list.
"""

import importlib.util
import json
import sys
import sysconfig
from pathlib import Path


def compiled_module(pattern):
    """Load a package's compiled module alone, since `import bergamot` downloads a catalogue."""
    (file,) = Path(sysconfig.get_path("platlib")).glob(pattern)
    spec = importlib.util.spec_from_file_location(file.name.partition(".")[0], file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def bergamot(config, lines):
    engine = compiled_module("bergamot/_bergamot*.so")
    service = engine.Service(engine.ServiceConfig(numWorkers=1))
    model = service.modelFromConfigPath(config)
    responses = service.translate(model, engine.VectorString(lines), engine.ResponseOptions())
    return [response.target.text for response in responses]


def main(command, argument):
    if command == "train":
        compiled_module("_pymarian*.so").Trainer(argument).train()
    elif command == "marian":
        translator = compiled_module("_pymarian*.so").Translator(argument)
        json.dump(translator.translate(json.load(sys.stdin)), sys.stdout)
    else:
        json.dump(bergamot(argument, json.load(sys.stdin)), sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
