"""ONNX's own node tests, from the onnx wheel, for every op that docs/import.md lists.

Each must give the expected outputs, or else be refused for a limit that the page states.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnx_import import import_all

NODE_TESTS = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"

# The places of the operands that give sizes or settings, which models hold as constants.
CONSTANT_OPERANDS = {
    "ConstantOfShape": [0],
    "Cos": [0],
    "Dropout": [1, 2],
    "Expand": [1],
    "GatherND": [1],
    "If": [0],
    "Pad": [1, 2, 3],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Resize": [1, 2, 3],
    "ScatterND": [1],
    "Sin": [0],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "Squeeze": [1],
    "Tile": [1],
    "Trilu": [0, 1],
    "Unsqueeze": [1],
    "Upsample": [1],
}

# The names of the tests beyond each limit, and what their refusal says.
LIMITS = {
    r"uint(16|32|64)|string|FLOAT8|FLOAT4|INT4|INT2|e8m0": "element type|value_string",
    r"sequence|_opt$": "no tensor's shape",
    r"3d": "two dimensions",
    r"averagepool_2d_dilations": "dilations = 2",
    r"scatternd_": "reduction = ",
    r"gathernd.*batch_dim": "batch_dims = 1",
    r"einsum_(batch_diagonal|inner_prod|scalar|sum|transpose)": "its equation must",
    r"if_(seq|opt)": "SequenceConstruct",
    r"with_argmax": "optional output",
    r"select_last_index": "select_last_index = 1",
    r"training_mode": "training_mode = 1",
    r"training_dropout": "training mode",
    r"resize.*(cubic|antialias|crop_and_resize)": "cubic|antialias = 1|tf_crop_and_resize",
    r"mod_.*float": "integers only",
    r"maxpool_2d_uint8|pow_types_int|bool_inputs": "cast it to float32",
    r"reduce_(max|min|log_sum_exp)_empty_set": "no values along the axes",
}


def documented_ops(repo_root):
    page = (repo_root / "docs" / "import.md").read_text()
    table = page.split("| ops | limits |")[1].split("\n\n")[0]
    rows = [row.split("|")[1] for row in table.strip().splitlines()]
    return {op for row in rows for op in re.findall(r"`(\w+)`", row)}


@dataclass
class Case:
    name: str
    ops: set
    path: Path
    inputs: list
    outputs: list


def arrays(folder, kind, declared):
    if not all(value.type.HasField("tensor_type") for value in declared):
        return []
    files = [folder / "test_data_set_0" / f"{kind}_{place}.pb" for place in range(len(declared))]
    return [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def computed(x):
    return x.astype(np.float32) if "float" in x.dtype.name else x


def make_case(folder, model, target):
    graph = model.graph
    given = dict(
        zip([i.name for i in graph.input], arrays(folder, "input", graph.input), strict=False)
    )
    expected = arrays(folder, "output", graph.output)
    constants = set()
    for node in graph.node:
        places = (
            [1] if node.op_type.startswith("Reduce") else CONSTANT_OPERANDS.get(node.op_type, [])
        )
        constants |= {name for place, name in enumerate(node.input) if place in places}
    # Arithmetic on integers is for constants too.
    ops = {node.op_type for node in graph.node}
    on_integers = all(x.dtype.kind in "iub" for x in given.values())
    if on_integers and ops & {"Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Clip", "Where"}:
        constants |= set(given)
    for name in constants & set(given):
        graph.initializer.append(numpy_helper.from_array(given.pop(name), name))
    if len(graph.initializer) == len(graph.input):
        graph.input.append(helper.make_tensor_value_info("unused", onnx.TensorProto.FLOAT, [1]))
        given["unused"] = np.zeros(1, np.float32)
    onnx.save(model, target)
    inputs = [computed(x) for x in given.values()]
    if any(x.dtype.kind not in "fiub" for x in inputs):
        inputs = []
    return Case(folder.name, ops, target, inputs, expected)


@pytest.fixture(scope="module")
def results(repo_root, bin_dir, tmp_path_factory):
    claimed, target, cases = documented_ops(repo_root), tmp_path_factory.mktemp("nodes"), []
    for folder in sorted(NODE_TESTS.iterdir()):
        model = onnx.load(folder / "model.onnx")
        if len(model.graph.node) == 1 and model.graph.node[0].op_type in claimed:
            cases.append(make_case(folder, model, target / f"{folder.name}.onnx"))
    imported = import_all(bin_dir, {case.path: [case.inputs] for case in cases})
    return [(case, imported[case.path]) for case in cases]


def assert_answers(case, imported):
    for ours, theirs in zip(imported.outputs(), case.outputs, strict=True):
        assert (ours.dtype, ours.shape) == (computed(theirs).dtype, theirs.shape)
        if ours.dtype == np.float32:
            # ONNX's own tolerance, or what the test's narrower floats can hold.
            rtol = 2**-8 if theirs.dtype.name == "bfloat16" else 1e-3
            np.testing.assert_allclose(ours, computed(theirs), rtol=rtol, atol=1e-7)
        else:
            np.testing.assert_array_equal(ours, theirs)


def test_every_case_is_right_or_refused_for_a_stated_limit(results, repo_root):
    faults, passed, count = [], set(), 0
    for case, imported in results:
        reasons = [reason for names, reason in LIMITS.items() if re.search(names, case.name)]
        try:
            if not any(re.search(reason, imported.error) for reason in reasons):
                assert_answers(case, imported)
                passed |= case.ops
                count += 1
        except AssertionError as error:
            faults.append(f"{case.name}: {' '.join(str(error).split())[-300:]}")
    print(f"{count} of {len(results)} node tests pass, and the others are refused")
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)
    assert passed == documented_ops(repo_root)


def test_the_page_lists_every_op_that_is_supported(repo_root, bin_dir, tmp_path):
    every = {
        schema.name for schema in onnx.defs.get_all_schemas_with_history() if not schema.domain
    }
    paths = {}
    for op in sorted(every):
        value = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1])
        graph = helper.make_graph([helper.make_node(op, ["x"], ["y"])], op, [value], [value])
        paths[op] = tmp_path / f"{op}.onnx"
        onnx.save(helper.make_model(graph), paths[op])
    imported = import_all(bin_dir, {path: [] for path in paths.values()})
    refusal = "ops are not supported|quantized already"
    known = {op for op, path in paths.items() if not re.search(refusal, imported[path].error)}
    assert known == documented_ops(repo_root)
