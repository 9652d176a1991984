"""python generate.py TOKENS: runs a small Llama with random 4-bit weights, on one thread."""

import json
import sys
import tempfile
import time

import gguf
import numpy as np
from llama_cpp import Llama

LAYERS, WIDTH, HIDDEN, HEADS, WORDS = 4, 512, 1536, 8, 1024


def write_model(path):
    generator, writer = np.random.default_rng(0), gguf.GGUFWriter(path, "llama")
    writer.add_context_length(256)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([f"<0x{n:02X}>" if n < 256 else f"w{n}" for n in range(WORDS)])

    def add_matrix(name, rows, columns):
        # A block of Q4_0 is a scale, and 32 weights of 4 bits.
        blocks = generator.integers(256, size=(rows, columns // 32, 18), dtype=np.uint8)
        blocks[:, :, :2] = np.array([0.01], np.float16).view(np.uint8)
        kind = gguf.GGMLQuantizationType.Q4_0
        writer.add_tensor(f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=kind)

    add_matrix("token_embd", WORDS, WIDTH)
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    for layer in (f"blk.{number}" for number in range(LAYERS)):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"{layer}.{name}.weight", np.ones(WIDTH, np.float32))
        for name in ("attn_q", "attn_k", "attn_v", "attn_output"):
            add_matrix(f"{layer}.{name}", WIDTH, WIDTH)
        add_matrix(f"{layer}.ffn_gate", HIDDEN, WIDTH)
        add_matrix(f"{layer}.ffn_up", HIDDEN, WIDTH)
        add_matrix(f"{layer}.ffn_down", WIDTH, HIDDEN)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


with tempfile.TemporaryDirectory() as folder:
    write_model(f"{folder}/model.gguf")
    model = Llama(f"{folder}/model.gguf", n_ctx=256, n_threads=1, n_threads_batch=1, verbose=False)
    tokens, started = int(sys.argv[1]), time.process_time()
    for number in range(tokens):
        model.eval([300 + number])
    seconds = time.process_time() - started
    logits = np.ctypeslib.as_array(model._ctx.get_logits(), (WORDS,))
    assert np.isfinite(logits).all()
    assert logits.std() > 0
    # ggml has its own code for each instruction set, so the last digits differ between tiers.
    print(json.dumps({"seconds": seconds, "tokens_a_second": tokens / seconds}))
