"""A minimal command around CTranslate2, which reads lines and writes their translations."""

import json
import sys
from itertools import islice

from benchmarks.sides.ctranslate2_translation import load

if __name__ == "__main__":
    settings = json.loads(sys.argv[1])
    beam, translate = settings.pop("beam"), load(**settings)
    while lines := [line.strip() for line in islice(sys.stdin, 1000)]:
        print("\n".join(translate(lines, beam)), flush=True)
