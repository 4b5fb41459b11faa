import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import needs
from unsupervised_core import encoders
from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.modalities.text import PROBE_TEXTS
from unsupervised_core.types import Layout

pytestmark = pytest.mark.slow

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TEXTS = [*PROBE_TEXTS, "  Ünïcödé 我的卡 🙂\nand a new line ", "x", " ".join(PROBE_TEXTS[:6])]
LETTERS = ["a b c", "z", "q r s t u v w x y z a b", " ".join("thequickbrownfox" * 12)]
SHORT = ["a b c", "z", "q r s t u v w x"]  # within 12 tokens, with a prefix


@pytest.mark.parametrize(
    ("name", "prefix"), [(MINILM, None), (MULTILINGUAL, None), ("intfloat/e5-small-v2", "query: ")]
)
def test_float32_agrees_with_sentence_transformers(name, prefix, vectors, library, cosines):
    ours = vectors(needs.model(name), "text", TEXTS, precision="float32")
    reference = library("sentence_transformers").SentenceTransformer(name, device="cpu")
    expected = reference.encode(TEXTS, prompt=prefix, batch_size=1)
    assert cosines(ours, expected).min() >= 0.9999
    np.testing.assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize("architecture", ["bert", "distilbert", "mpnet", "roberta", "xlm-roberta"])
def test_each_architecture_agrees_with_transformers(architecture, tiny_text_model, choose, library):
    folder = tiny_text_model(architecture)
    spec = choose(folder, "text", precision="float32")
    assert "PyTorch" not in spec.description
    transformers = library("transformers")
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    network = transformers.AutoModel.from_pretrained(folder)
    for text, ours in zip(LETTERS, encoders.load(spec).encode(LETTERS), strict=True):
        ids = tokenizer(text, truncation=True, return_tensors="pt").input_ids
        expected = network(ids).last_hidden_state[0].mean(dim=0).detach()
        np.testing.assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("pooling", "include_prompt"),
    [
        ("cls", True),
        ("max", True),
        ("mean", False),
        ("weightedmean", True),
        ("lasttoken", True),
        (("cls", "mean_sqrt_len_tokens"), True),
    ],
)
def test_a_folder_keeps_its_pooling_prefix_length_and_dense_layer(
    pooling, include_prompt, tiny_text_model, library, vectors, tmp_path
):
    parts = library("sentence_transformers.sentence_transformer.modules")
    pool = parts.Pooling(32, pooling_mode=pooling, include_prompt=include_prompt)
    steps = [parts.Transformer(str(tiny_text_model()), max_seq_length=12), pool]
    steps += [parts.Dense(pool.get_embedding_dimension(), 5), parts.Normalize()]
    reference = library("sentence_transformers").SentenceTransformer(
        modules=steps, device="cpu", prompts={"mine": "k l "}, default_prompt_name="mine"
    )
    reference.save(str(tmp_path / "saved"), create_model_card=False)
    ours = vectors(tmp_path / "saved", "text", [*SHORT, LETTERS[2]], precision="float32")
    np.testing.assert_allclose(ours[:-1], reference.encode(SHORT, batch_size=1), atol=1e-4)
    # Each window has the prefix, and counts by its share of the 12 letters.
    mean = np.array([8, 4]) @ reference.encode([SHORT[2], "y z a b"], batch_size=1)
    np.testing.assert_allclose(ours[-1], mean / np.linalg.norm(mean), atol=1e-4)


@pytest.fixture
def saved(tiny_text_model, library, tmp_path):
    """Save a sentence-transformers folder with two dense layers, and return it with its model."""
    parts = library("sentence_transformers.sentence_transformer.modules")

    def save(use_residual=False, **settings):
        steps = [parts.Transformer(str(tiny_text_model())), parts.Pooling(32)]
        steps += [parts.Dense(32, width, use_residual=use_residual) for width in (32, 9)]
        reference = library("sentence_transformers").SentenceTransformer(
            modules=[*steps, parts.Normalize()], device="cpu", **settings
        )
        reference.save(str(tmp_path / "saved"), create_model_card=False)
        return tmp_path / "saved", reference

    return save


def add_setting(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


@pytest.mark.parametrize("setting", [{"use_residual": True}, {"truncate_dim": 4}], ids=str)
def test_residual_layers_and_truncation_give_the_references_vectors(setting, saved, choose):
    folder, reference = saved(**setting)
    spec = choose(folder, "text", precision="float32")
    expected = reference.encode(LETTERS, batch_size=1)
    assert "PyTorch" not in spec.description
    assert spec.dims == expected.shape[1]
    np.testing.assert_allclose(encoders.load(spec).encode(LETTERS), expected, atol=1e-4)


@pytest.mark.parametrize(
    "file",
    [
        "config_sentence_transformers.json",
        "sentence_bert_config.json",
        "1_Pooling/config.json",
        "3_Dense/config.json",
    ],
)
def test_an_unknown_setting_is_refused_by_name(file, saved, choose):
    folder, _ = saved()
    add_setting(folder / file, whiten=True)
    with pytest.raises(InputError, match=f'"whiten" in {file}'):
        choose(folder, "text")


def test_a_setting_that_only_the_library_applies_runs_on_pytorch(saved, choose, library):
    folder, _ = saved()
    add_setting(folder / "4_Normalize/config.json", module_output_name="unused")
    reference = library("sentence_transformers").SentenceTransformer(str(folder), device="cpu")
    found = encoders.load(choose(folder, "text")).encode(SHORT)
    np.testing.assert_allclose(found, reference.encode(SHORT, batch_size=1), atol=1e-4)


def test_pooling_is_also_read_in_its_older_spelling(tiny_text_model, choose):
    folder = tiny_text_model()
    steps = [("Transformer", ""), ("Pooling", "1_Pooling")]
    steps = [{"type": f"sentence_transformers.models.{kind}", "path": at} for kind, at in steps]
    (folder / "modules.json").write_text(json.dumps(steps))
    (folder / "1_Pooling").mkdir()
    modes = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    (folder / "1_Pooling/config.json").write_text(json.dumps(modes))
    assert choose(folder, "text").settings["pooling"] == ["cls"]


@pytest.fixture(scope="module", params=["auto", "float32"])
def minilm(request, choose):
    return encoders.load(choose(needs.model(MINILM), "text", precision=request.param))


@given(st.lists(st.sampled_from([*PROBE_TEXTS[:2], "red car", "blue sky", "x"]), min_size=1))
def test_a_vector_does_not_depend_on_its_batch_mates(minilm, batch):
    alone = {text: minilm.encode([text])[0] for text in set(batch)}
    np.testing.assert_array_equal(minilm.encode(batch), [alone[text] for text in batch])


def test_eight_bits_are_the_default_and_stay_close_to_float32(choose, vectors, cosines):
    needs.model(MINILM)
    assert choose("auto", "text").description == "all-MiniLM-L6-v2 in 8 bits"
    exact = vectors("minilm", "text", TEXTS, precision="float32")
    assert 0.98 < cosines(vectors("minilm", "text", TEXTS), exact).min() < 0.9999


def test_a_model_that_eight_bits_would_spoil_runs_in_float32(tiny_text_model, choose):
    from safetensors.numpy import load_file, save_file

    folder = tiny_text_model()
    weights = load_file(folder / "model.safetensors")
    # The layer reads none of this channel, yet it would take up the whole 8-bit range.
    weights["encoder.layer.1.intermediate.dense.bias"][0] = 1e6
    weights["encoder.layer.1.output.dense.weight"][:, 0] = 0
    for name in ("word_embeddings", "position_embeddings"):
        weights[f"embeddings.{name}.weight"] *= 10
    weights["encoder.layer.1.output.dense.weight"] *= 10
    save_file(weights, folder / "model.safetensors")
    assert choose(folder, "text").description == "bert in float32"


def test_a_long_text_is_the_mean_of_four_windows_and_the_rest_is_cut(minilm):
    windows = [f"{word} " * 254 for word in ("card", "rain", "goal", "soup")]
    whole = "".join(windows)
    found = encoders.embed(minilm, [whole, "x", whole + "word", whole + "word " * 1_000_000])
    assert found.counts == {"texts cut after 4 windows of 256 tokens": 2}
    np.testing.assert_array_equal(found.vectors[2:], found.vectors[[0, 0]])
    np.testing.assert_array_equal(found.vectors[:1], minilm.encode([whole]))
    np.testing.assert_array_equal(found.vectors[:1], minilm.encode([whole.replace(" ", " " * 30)]))
    mean = minilm.encode(windows).mean(axis=0)
    np.testing.assert_allclose(found.vectors[0], mean / np.linalg.norm(mean), atol=1e-6)


def test_a_released_spec_still_reads_only_the_first_window(choose):
    spec = choose(needs.model(MINILM), "text")
    released = replace(spec, settings={k: it for k, it in spec.settings.items() if k != "windows"})
    texts = ["card " * 254, "card " * 254 + "rain " * 200]
    old, new = (encoders.load(it).encode(texts) for it in (released, spec))
    np.testing.assert_array_equal(old, new[[0, 0]])
    assert not np.allclose(new[0], new[1], atol=0.01)


def test_foreign_texts_get_a_model_that_matches_them_with_their_translations(choose):
    needs.model(MULTILINGUAL)
    english = ["My card has not arrived.", "The dog is asleep in the garden.", "It rains today."]
    foreign = ["Meine Karte ist nicht angekommen.", "Собака спит в саду.", "今天下雨了。"]
    spec = choose("auto", "text", foreign)
    assert spec.name == MULTILINGUAL
    encoder = encoders.load(spec)
    a, b = encoder.encode(english), encoder.encode(foreign)
    assert np.linalg.norm(a[:, None] - b, axis=2).argmin(axis=1).tolist() == [0, 1, 2]


def test_only_a_new_store_changes_its_model_for_the_whole_inputs_language(choose):
    needs.model(MULTILINGUAL)
    first, layout = choose("auto", "text"), Layout("text", "content")
    job, texts = Job(inputs="in", out="out"), ["Die Rechnung ist leider falsch."]
    assert encoders.check_language(first, job, layout, texts, True).name == MULTILINGUAL
    assert encoders.check_language(first, job, layout, texts, False).name == "minilm"


def test_minilm_by_choice_on_foreign_texts_names_a_better_model(choose):
    needs.model(MINILM)
    spec = choose("minilm", "text", ["¿Dónde está mi tarjeta?", "No puedo entrar en mi cuenta."])
    assert MULTILINGUAL in spec.description
    assert spec.fingerprint == choose("minilm", "text").fingerprint
