"""Whole models. The pretrained ones are downloaded from the Hugging Face hub."""

import copy
import runpy
from pathlib import Path

import pytest
import torch
import transformers
from small_gpt import GPT, train
from support import fallbacks, kernels

import minductor

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
WORKLOADS = runpy.run_path(str(BENCHMARKS / "workloads.py"))
WORKLOADS |= runpy.run_path(str(BENCHMARKS / "more_workloads.py"))

ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
LIBRARY_CALLS = {"mm", "addmm", "bmm", "convolution", ATTENTION, f"{ATTENTION}_backward"}


def test_a_small_gpt_trains_as_in_eager():
    model = GPT()
    batches = (torch.randint(37, (50, 8, 1)) + 3 * torch.arange(17)) % 37  # counting in threes
    expected = train(copy.deepcopy(model), batches)
    with minductor.record() as trace:
        losses = train(torch.compile(model, backend=minductor, fullgraph=True), batches)
    torch.testing.assert_close(losses, expected, rtol=1e-4, atol=1e-4)
    assert losses[-1] < losses[0] / 4
    assert [graph.kind for graph in trace.graphs] == ["forward", "backward"]
    assert all(graph.kernels for graph in trace.graphs)
    assert fallbacks(trace) <= LIBRARY_CALLS


def generate_both_ways(model, prompt):
    settings = {"max_new_tokens": 12, "do_sample": False, "pad_token_id": 0}
    expected = model.generate(prompt, attention_mask=torch.ones_like(prompt), **settings)
    model.forward = torch.compile(model.forward, backend=minductor)
    with minductor.record() as trace:
        actual = model.generate(prompt, attention_mask=torch.ones_like(prompt), **settings)
    assert torch.equal(actual, expected)
    assert 1 < len(trace.graphs) <= 3  # the prompt, the first step, and then every length
    assert all(graph.kernels for graph in trace.graphs)
    assert fallbacks(trace) <= LIBRARY_CALLS


@pytest.mark.slow
def test_generation_with_a_kv_cache():
    sizes = {"n_layer": 2, "n_embd": 32, "n_head": 4, "vocab_size": 99}
    config = transformers.GPT2Config(**sizes, initializer_range=0.5, bos_token_id=0, eos_token_id=0)
    generate_both_ways(transformers.GPT2LMHeadModel(config).eval(), torch.tensor([[5, 17, 3]]))


@pytest.mark.slow
def test_distilgpt2_generates_eagers_text():
    name = "distilbert/distilgpt2"
    prompt = transformers.AutoTokenizer.from_pretrained(name)("A compiler is", return_tensors="pt")
    generate_both_ways(
        transformers.AutoModelForCausalLM.from_pretrained(name).eval(), prompt.input_ids
    )


@pytest.mark.slow
def test_smollm2_generates_eagers_tokens_with_a_static_cache():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    prompt = transformers.AutoTokenizer.from_pretrained(name)("A compiler is", return_tensors="pt")
    settings = {"max_new_tokens": 32, "do_sample": False, "cache_implementation": "static"}
    expected = model.generate(**prompt, **settings)
    model.forward = torch.compile(
        model.forward, backend=minductor, options={"contractions": "generated"}
    )
    with minductor.record() as trace:
        actual = model.generate(**prompt, **settings)
    assert torch.equal(actual, expected)
    kinds = [kernel.plan.kind for kernel in trace.graphs[-1].kernels]
    assert kinds.count("attention") == model.config.num_hidden_layers
    assert not fallbacks(trace)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] if name.startswith("model_") else [])
        for name in WORKLOADS
        if name.startswith(("kernel_", "tiny_", "model_"))
    ],
)
def test_benchmark_workloads(name):
    function, args = WORKLOADS[name]()
    with torch.no_grad():
        trace, expected = minductor.explain(function, *args), function(*args)
    precision = 1e-2 if "bfloat16" in name else 5e-4 if name.startswith("model_") else 1e-5
    torch.testing.assert_close(trace.result, expected, rtol=precision, atol=precision)
    assert kernels(trace)
    assert fallbacks(trace) <= LIBRARY_CALLS
