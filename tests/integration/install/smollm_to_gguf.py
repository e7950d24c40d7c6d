"""Download SmolLM2-360M-Instruct and write it as a Q8_0 GGUF file. conda-forge's llama.cpp has no converter.

Usage: smollm_to_gguf.py DOWNLOAD_FOLDER OUT_FILE
"""

import json
import sys
from pathlib import Path

import gguf
import numpy
from huggingface_hub import hf_hub_download

REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
Q8 = gguf.GGMLQuantizationType.Q8_0


def add_architecture(writer, config):
    writer.add_name(REPOSITORY)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)


def add_tokenizer(writer, config, tokenizer, chat_template):
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if index in special else gguf.TokenType.NORMAL for index in range(len(vocabulary))]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat_template)


def read_bf16_tensors(path):
    """numpy has no bfloat16, which is the upper half of a float32."""
    raw = numpy.memmap(path, numpy.uint8, "r")
    data_start = 8 + int(raw[:8].view("<u8")[0])
    index = json.loads(bytes(raw[8:data_start]))
    index.pop("__metadata__", None)
    for name, entry in index.items():
        assert entry["dtype"] == "BF16", name
        start, end = (data_start + offset for offset in entry["data_offsets"])
        widened = numpy.asarray(raw[start:end]).view("<u2").astype("<u4") << 16
        yield name, widened.view("<f4").reshape(entry["shape"])


def add_tensors(writer, config, path):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in read_bf16_tensors(path):
        if heads := rotary_heads.get(name.split(".")[-2]):
            # Transformers keeps each head's two rotary halves apart; llama.cpp interleaves them.
            tensor = tensor.reshape(heads, 2, -1, tensor.shape[1]).transpose(0, 2, 1, 3).reshape(tensor.shape)
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        if tensor.ndim == 1:
            writer.add_tensor(gguf_name, tensor)
        else:
            writer.add_tensor(gguf_name, gguf.quants.quantize(tensor, Q8), raw_dtype=Q8)


def main(folder, out):
    def download(name):
        return Path(hf_hub_download(REPOSITORY, name, local_dir=folder))

    config, tokenizer, tokenizer_config = (
        json.loads(download(name).read_bytes()) for name in ("config.json", "tokenizer.json", "tokenizer_config.json")
    )
    writer = gguf.GGUFWriter(out, "llama")
    add_architecture(writer, config)
    add_tokenizer(writer, config, tokenizer, tokenizer_config["chat_template"])
    add_tensors(writer, config, download("model.safetensors"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
