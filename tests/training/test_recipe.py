import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from pipeline.errors import UsageError
from pipeline.neural.network import Network
from training.recipe import SHIPPED, Variant, load_recipe

LLAMA_2_7B = {"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "vocab_size": 32000}


def test_the_papers_recipe_builds_at_full_size(tiny):
    design = load_recipe("paper").design
    with torch.device("meta"):
        network = Network(design, AutoModelForCausalLM.from_config(LlamaConfig(**LLAMA_2_7B)), tiny()[1])
        tokens = network.encoder(torch.empty(11, 3, *design.preprocessing.shape))
        latents = network.adapter(tokens)

    sizes = {name: value.numel() for name, value in network.named_parameters()}
    lora = sum(size for name, size in sizes.items() if "lora_" in name)
    assert (tokens.shape, latents.shape, network.decoder.ret.shape) == ((11, 1024, 768), (11, 32, 768), (10, 4096))
    assert lora == 32 * 2 * 2 * 4096 * 8
    assert sum(size for name, size in sizes.items() if name.startswith("decoder.model")) - lora == 6_738_415_616


@pytest.mark.parametrize(
    ("variant", "aligned", "masking", "retrieves"),
    [
        ("full", True, 0.1, True),
        ("no-vla", False, 0.1, True),
        ("no-masking", True, 0, True),
        ("baseline", False, 0, False),
    ],
)
def test_a_variant_switches_off_its_parts(variant, aligned, masking, retrieves):
    recipe = load_recipe("cpu").varied(Variant(variant))
    assert (bool(recipe.align), recipe.generator.region_masking, recipe.retrieves) == (aligned, masking, retrieves)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("batch = 128", "batch = 128\nat_once = 16", "align.at_once"),
        ("epochs = 10\nbatch = 4", "epoch = 10\nbatch = 4", "unknown key generator.epoch"),
        ("[design.language]", "[design.encoder]\npatch = [30, 32, 4]\n[design.language]", "no whole number"),
        ("[design.language]", "[design.adapter]\nsummarised = true\n[design.language]", "no pretrained weights"),
    ],
)
def test_a_wrong_recipe_is_refused_by_its_key(tmp_path, old, new, cause):
    (file := tmp_path / "mine.toml").write_text((SHIPPED / "paper.toml").read_text().replace(old, new))
    with pytest.raises(UsageError, match=cause):
        load_recipe(str(file))
