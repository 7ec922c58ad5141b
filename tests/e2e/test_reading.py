"""The table by which `validate` reads values, checked against kubectl itself."""

import json

from tests.spec.cases import SPELLINGS, SPELLINGS_FILE
from tests.support.kube import kubectl


def test_kubectl_reads_each_spelling_as_the_table_says():
    sent = json.loads(kubectl("label", "--local", "-f", "-", "-o", "json", "a=b", input=SPELLINGS_FILE).stdout)
    assert json.dumps(sent["spec"], sort_keys=True) == json.dumps(list(SPELLINGS.values()), sort_keys=True)
