"""Changes the weights of a model on disk."""

from safetensors.numpy import load_file, save_file


def edit_tensors(folder, edit):
    """`edit` takes the tensors of one shard, and returns those to write in their place."""
    for path in folder.glob("*.safetensors"):
        save_file(edit({name: tensor.copy() for name, tensor in load_file(path).items()}), path)
