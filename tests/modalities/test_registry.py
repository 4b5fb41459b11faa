import ast
from pathlib import Path

import pytest

import unsupervised_core as uc
import unsupervised_flows

CORE, FLOWS = Path(uc.__file__).parent, Path(unsupervised_flows.__file__).parent
KINDS = {"text", "image", "table", "vector"}
MAY_NAME_KINDS = (
    "modalities/",
    # These infer the layout, and so weigh the built-in kinds against each other.
    *("sources/detection.py", "sources/files/selection.py", "sources/columns/"),
    # A published model declares whether it takes texts or images.
    *("encoders/pretrained.py", "encoders/pytorch.py"),
)


def branches_on_a_kind(source):
    """The lines that compare a kind or a role with a kind's name, or look something up by it."""

    def is_kind(node):
        return ast.unparse(node).endswith(("kind", "kind']", ".role", "modality.name", ".noun"))

    def names_a_kind(node):
        return any(isinstance(it, ast.Constant) and it.value in KINDS for it in ast.walk(node))

    lines = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Compare(left, _, others) if any(map(is_kind, [left, *others])):
                lines += [node.lineno] * names_a_kind(node)
            case ast.Match(subject) if is_kind(subject):
                lines += [node.lineno] * any(names_a_kind(it.pattern) for it in node.cases)
            case ast.Subscript(_, key) | ast.Call(ast.Attribute(_, "get"), [key, *_]):
                lines += [node.lineno] * ast.unparse(key).endswith("layout.kind")
    return lines


@pytest.mark.parametrize(
    "source",
    [
        "layout.kind == 'text'",
        "kind not in ('text', 'image')",
        "NOUNS[features.layout.kind]",
        "{'image': 64}.get(layout.kind, 8)",
        "match layout.kind:\n    case 'table': pass",
    ],
)
def test_the_check_finds_each_way_to_branch(source):
    assert branches_on_a_kind(source) == [1]


def test_nothing_outside_the_modalities_branches_on_a_kind_of_item():
    found = [
        f"{file}:{line}"
        for root in (CORE, FLOWS)
        for file in root.rglob("*.py")
        if not file.relative_to(root).as_posix().startswith(MAY_NAME_KINDS)
        for line in branches_on_a_kind(file.read_text())
    ]
    assert found == []


@pytest.mark.parametrize("attributes", [{}, {"name": "text"}, {"name": "category"}])
def test_a_modality_needs_a_name_of_its_own(attributes):
    with pytest.raises(uc.InputError, match="no name, or a built-in one"):
        uc.register_modality(type("Mine", (uc.Modality,), attributes))


def test_only_a_subclass_can_be_registered():
    with pytest.raises(uc.InputError, match="Give a subclass of Modality"):
        uc.register_modality(str)
