"""The example programs, run as users run them."""

import copy
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import jax
import numpy as np
import pytest
import transformer
from harness import compilations
from processes import free_address, run_together
from text_data import as_sequences, load_paragraphs
from train_distributed import own_gpus

import jtensor as jt

EXAMPLES = Path(__file__).parents[2] / "examples"
LAYOUTS = {
    "right": jt.pad_stack,
    "left": lambda sequences: jt.pad_stack(sequences, side="left"),
    "packed": lambda sequences: jt.pack(sequences, max(map(len, sequences))),
}
each_layout = pytest.mark.parametrize("build", LAYOUTS.values(), ids=LAYOUTS)
pytestmark = pytest.mark.usefixtures("promoting")


def start(script, *arguments, **environment):
    command = [sys.executable, EXAMPLES / script, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | environment, **pipes)


def finish(process, status=0):
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == status, errors
    return errors if status else output


@pytest.mark.slow
def test_the_demo_beats_its_baseline_on_a_short_text_with_one_compilation(tmp_path):
    (tmp_path / "text").write_text(topics["assignment"], "utf-8")
    output = finish(start("train_text.py", tmp_path / "text"))
    model, baseline = map(float, re.findall(r"([\d.]+) nats per byte", output))
    assert model < baseline - 0.3
    assert "compilations of the training step: 1\n" in output


@pytest.mark.parametrize(
    ("content", "cause"), [("text".encode("utf-16"), "as UTF-8"), (b"\n\n", "too little text")]
)
@pytest.mark.slow
def test_the_demo_names_what_is_wrong_with_a_file(tmp_path, content, cause):
    (tmp_path / "text").write_bytes(content)
    assert cause in finish(start("train_text.py", tmp_path / "text"), status=2)


@pytest.mark.parametrize(
    "content", [b"a\nb\n\nc", b"\xef\xbb\xbfa\r\nb\r\n\r\nc\r\n", b"\r\ra \rb\r \t\r\r\rc\r"]
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "text").write_bytes(content)
    assert [each.tobytes() for each in load_paragraphs(tmp_path / "text")] == [b"a b", b"c"]


def test_accents_read_the_same_however_they_were_composed(tmp_path):
    (tmp_path / "text").write_text("e\u0301", "utf-8")
    assert load_paragraphs(tmp_path / "text")[0].tobytes() == "\u00e9".encode()


def test_cutting_a_paragraph_keeps_every_target():
    pieces = as_sequences([np.frombuffer(b"abcdefg", "uint8")], 4)
    assert b"".join(piece[1:].tobytes() for piece in pieces) == b"abcdefg\n"


@pytest.fixture(scope="module")
def one_at_a_time():
    params = transformer.init(jax.random.key(0))
    sequences = [list(b"padding"), list(b"and"), list(b"pack")]
    runs = [run_model(params, jt.pad_stack([each])) for each in sequences]
    weights = np.array([len(each) - 1 for each in sequences])
    mean = jax.tree.map(lambda *xs: np.average(xs, 0, weights), *(run[1] for run in runs))
    return params, sequences, [run[0][0] for run in runs], mean


@jax.jit
def run_model(params, batch):
    return transformer.logits(params, batch), jax.value_and_grad(transformer.loss)(params, batch)


@each_layout
def test_outputs_loss_and_gradients_agree_on_every_layout(build, one_at_a_time):
    params, sequences, *wanted = one_at_a_time
    batch = build(sequences)
    outputs, loss_and_gradients = run_model(params, batch)
    found = [jt.unpad(outputs, batch.segments, 3), loss_and_gradients]
    for actual, target in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(actual, target, atol=2e-5)


@pytest.mark.slow
def test_two_processes_match_one():
    command = [EXAMPLES / "train_distributed.py", "--steps", 3, "--rows", 4]
    shared = [*command, "--coordinator", free_address(), "--processes", 2, "--process-id"]
    outputs = run_together([*shared, 0], [*shared, 1], devices=2) + run_together(command, devices=1)
    together, silent, alone = (
        [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)] for output in outputs
    )
    assert (len(together), silent) == (3, [])
    np.testing.assert_allclose(together, alone, rtol=1e-4)


def test_processes_on_one_machine_get_a_gpu_each():
    assert [own_gpus("127.0.0.1:7654", 2, process) for process in (0, 1)] == [[0], [1]]
    assert own_gpus("127.0.0.1:7654", 1, 0) is own_gpus("first-node:7654", 2, 1) is None


@pytest.fixture(scope="module")
def distilgpt2(transformers):
    import gpt2

    config, weights, tokenizer = gpt2.load()
    reference = transformers.AutoModelForCausalLM.from_pretrained(gpt2.MODEL).requires_grad_(False)
    return gpt2, (config, weights), reference, [tokenizer.encode(p).ids for p in gpt2.PROMPTS]


@pytest.mark.slow
def test_gpt2_matches_transformers(distilgpt2, torch):
    gpt2, model, reference, prompts = distilgpt2
    wanted = [reference(torch.tensor([prompt])).logits[0] for prompt in prompts]
    for build in LAYOUTS.values():
        batch = build(prompts)
        found = jt.unpad(gpt2.logits(*model, batch), batch.segments, len(prompts))
        for actual, target in zip(found, wanted, strict=True):
            np.testing.assert_allclose(actual, target.numpy(), rtol=0, atol=1e-3)
    pairs = zip(wanted, prompts, strict=True)
    scores = [
        each.log_softmax(-1)[range(len(ids) - 1), ids[1:]].sum().item() for each, ids in pairs
    ]
    np.testing.assert_allclose(gpt2.score(*model, prompts), scores, atol=2e-3)

    with compilations() as compiled:
        continuations = gpt2.continue_prompts(*model, prompts, 12)
    assert compiled.count("jit(decode_step)") == 2  # For the prompts, and for one token.
    for prompt, added in zip(prompts, continuations, strict=True):
        ids = torch.tensor([prompt])
        options = {"attention_mask": torch.ones_like(ids), "do_sample": False, "pad_token_id": 0}
        assert reference.generate(ids, max_new_tokens=12, **options)[0].tolist() == prompt + added


@pytest.mark.once
def test_gpt2_loss_and_gradients_on_a_packed_batch_match_transformers(distilgpt2, torch):
    gpt2, (config, weights), reference, _ = distilgpt2
    tokenizer = gpt2.load()[2]
    texts = [each.tobytes().decode() for each in load_paragraphs(None)[:9]]
    sequences = [tokenizer.encode(text).ids for text in texts]
    batch = jt.pack(sequences, 200)
    assert len(batch.data) < len(sequences)
    loss, gradients = jt.checked(jax.value_and_grad(gpt2.loss, 1), static_argnums=0)(
        config, weights, batch
    )
    padded = jt.pad_stack(sequences, device="host")
    ids, real = torch.tensor(padded.data).long(), torch.tensor(padded.segments > 0)
    labels = ids.where(real, -100)
    wanted = reference(ids, attention_mask=real, labels=labels).loss
    assert loss.item() == pytest.approx(wanted.item(), 1e-5)
    # In float32, the reference's own gradients are off by a thousandth.
    exact = copy.deepcopy(reference).double().requires_grad_(True)
    parameters = dict(exact.transformer.named_parameters())
    scores = exact(ids, attention_mask=real).logits[:, :-1].flatten(0, 1)
    wanted = torch.nn.functional.cross_entropy(scores, labels[:, 1:].flatten())
    slopes = torch.autograd.grad(wanted, list(parameters.values()))
    assert gradients.keys() == parameters.keys()
    for name, slope in zip(parameters, slopes, strict=True):
        bound = 5e-4 * slope.abs().max().item()
        np.testing.assert_allclose(gradients[name], slope.numpy(), 0, bound, err_msg=name)


@pytest.mark.once
@pytest.mark.usefixtures("transformers")
def test_fine_tuning_lowers_the_held_out_loss(tmp_path):
    (tmp_path / "text").write_text(topics["assignment"], "utf-8")
    output = finish(start("finetune.py", tmp_path / "text", "--steps", 4, "--length", 160))
    before, after = map(float, re.findall(r"([\d.]+) nats per token", output))
    assert after < before
    assert "tokens a second" in output


@pytest.mark.once
@pytest.mark.usefixtures("transformers")
def test_gpt2_samples_from_the_command_line():
    options = ["--tokens", 9, "--top-k", 40, "--top-p", 0.9]
    first, second = finish(start("gpt2.py", "Hello", "Hello", *options)).splitlines()
    assert first != second
    assert first.split("->")[0] == second.split("->")[0]


def save_tiny_gpt2(folder, transformers, torch, seed=0, **settings):
    """A random model, with a tokenizer that was saved while it padded and truncated."""
    import gpt2
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    torch.manual_seed(seed)
    sizes = {"n_layer": 1, "n_head": 2, "n_embd": 16, "initializer_range": 0.3}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes | settings)).eval()
    model.save_pretrained(folder)
    tokenizer = Tokenizer.from_file(hf_hub_download(gpt2.MODEL, "tokenizer.json"))
    tokenizer.enable_padding(length=3)
    tokenizer.enable_truncation(3)
    tokenizer.save(str(folder / "tokenizer.json"))
    return model


@pytest.mark.once
def test_gpt2_from_a_folder_is_right_or_refused(tmp_path, transformers, torch):
    import gpt2
    from pretrained import LoadError

    reference = save_tiny_gpt2(tmp_path, transformers, torch)
    config, weights, tokenizer = gpt2.load(str(tmp_path))
    prompts = [tokenizer.encode(text).ids for text in gpt2.PROMPTS[:2]]
    assert list(map(len, prompts)) == [1, 5]
    wanted = reference(torch.tensor(prompts[1:])).logits.detach().numpy()
    found = gpt2.logits(config, weights, jt.pad_stack(prompts[1:]))
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-4)

    saved = json.loads((tmp_path / "config.json").read_text())
    others = {"tie_word_embeddings": False, "activation_function": "relu"}
    for name, value in (others | {"scale_attn_by_inverse_layer_idx": True}).items():
        (tmp_path / "config.json").write_text(json.dumps(saved | {name: value}))
        with pytest.raises(LoadError, match=name):
            gpt2.load(str(tmp_path))


@pytest.mark.once
@pytest.mark.usefixtures("transformers")
def test_gpt2_offline_says_so_in_one_line(tmp_path):
    process = start("gpt2.py", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert re.fullmatch(r"gpt2.py: error: cannot reach .*\n", finish(process, status=2))


@pytest.mark.once
def test_distilling_gpt2_matches_pytorch(distilgpt2, transformers, torch):
    gpt2, (config, weights), reference, prompts = distilgpt2
    name = "openai-community/gpt2"
    step = jt.checked(jax.value_and_grad(gpt2.distillation_loss, 1), static_argnums=(0, 3))
    loss, gradients = step(config, weights, jt.pack(prompts, 18), *gpt2.load(name)[:2])

    student = copy.deepcopy(reference).double().requires_grad_(True)
    teacher = transformers.AutoModelForCausalLM.from_pretrained(name).double().requires_grad_(False)
    log_q, log_p = (
        torch.cat([model(torch.tensor([ids])).logits[0, :-1] for ids in prompts]).log_softmax(1)
        for model in (student, teacher)
    )
    wanted = torch.nn.functional.kl_div(log_q, log_p, reduction="batchmean", log_target=True)
    assert loss.item() == pytest.approx(wanted.item(), 1e-4)
    parameters = dict(student.transformer.named_parameters())
    slopes = torch.autograd.grad(wanted, list(parameters.values()))
    for key, slope in zip(parameters, slopes, strict=True):
        bound = 1e-3 * slope.abs().max().item()
        np.testing.assert_allclose(gradients[key], slope.numpy(), 0, bound, err_msg=key)


@pytest.mark.once
def test_distilling_lowers_the_held_out_divergence(tmp_path, transformers, torch):
    (tmp_path / "text").write_text(topics["assignment"], "utf-8")
    save_tiny_gpt2(tmp_path / "student", transformers, torch)
    save_tiny_gpt2(tmp_path / "teacher", transformers, torch, seed=1, n_embd=8)
    models = ["--model", tmp_path / "student", "--teacher", tmp_path / "teacher"]
    options = ["--steps", 4, "--length", 64, "--rate", 0.01]
    output = finish(start("finetune.py", tmp_path / "text", *models, *options))
    before, after = map(float, re.findall(r"([\d.]+) nats per token", output))
    assert after < before
