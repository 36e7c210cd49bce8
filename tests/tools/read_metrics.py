"""Read metrics from standard input with Prometheus's own parser, and print them as JSON."""

import importlib
import json
import sys

parser = importlib.import_module("prometheus_client.parser")


def main() -> dict[str, float]:
    values = {}
    for family in parser.text_string_to_metric_families(sys.stdin.read()):
        assert family.type in ("counter", "gauge") and family.documentation, family
        for sample in family.samples:
            key = " ".join([sample.name, *sample.labels.values()])
            assert key not in values, key
            values[key] = sample.value
    return values


if __name__ == "__main__":
    print(json.dumps(main()))
