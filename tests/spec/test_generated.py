"""What `make generate` writes must not drift from its source."""

import importlib

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from tools import generate_spec, generate_stubs


def test_the_crd_its_copy_in_the_chart_and_the_reference_page():
    for path, text in generate_spec.files().items():
        assert path.read_text() == text, "run `make generate`"


def without_json_names(messages):
    for message in messages:
        without_json_names(message.nested_type)
        for field in message.field:
            field.ClearField("json_name")


def test_the_stubs(tmp_path):
    assert generate_stubs.compile_protos(f"--descriptor_set_out={tmp_path / 'set'}") == 0
    files = FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    assert len(files) == len(list((generate_stubs.PROTO / generate_stubs.PACKAGE).glob("*_pb2.py")))
    for file in files:
        without_json_names(file.message_type)
        module = importlib.import_module(file.name.removesuffix(".proto").replace("/", ".") + "_pb2")
        assert FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb) == file, "run `make generate`"
