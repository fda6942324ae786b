import ast
from collections import Counter
from pathlib import Path

import kinesic


def test_no_type_name_means_two_things():
    names = Counter()
    for path in Path(kinesic.__file__).parent.rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            targets = node.targets if isinstance(node, ast.Assign) else []
            aliases = [each.id for each in targets if isinstance(each, ast.Name) and not each.id.isupper()]
            defined = [node.name] if isinstance(node, ast.ClassDef) else aliases
            names.update(name for name in defined if name[0].isupper())
    assert names["Trainer"] == names["Predictor"] == 1
    assert [name for name, count in names.items() if count > 1] == []
