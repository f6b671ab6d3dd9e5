"""Ranks sentences by how close they are in meaning to the first, with all-MiniLM-L6-v2.

pip install huggingface_hub "tokenizers>=1"
python examples/sentence_similarity.py ["a query" "a sentence" "another" ...]
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import CompiledTokenizer, Padding, Tokenizer

import ulna

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "How do I bake bread?",
    "The train to Leeds leaves at nine.",
    "Knead the dough, let it rise, and put it in a hot oven.",
    "She ordered a sandwich for lunch.",
]


def embed(model: ulna.Model, tokenizer: CompiledTokenizer, sentences: list[str]) -> np.ndarray:
    """A unit vector for each sentence: the mean of its tokens' vectors."""
    encodings = tokenizer.encode_batch(sentences, padding=Padding())  # to the longest: the model takes any length
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    inputs = {
        "input_ids": np.array([encoding.ids for encoding in encodings], np.int64),
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }
    tokens = model.run(inputs)["last_hidden_state"]
    sums = (tokens * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    query, *candidates = sys.argv[1:] or SENTENCES
    model = ulna.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()

    vectors = embed(model, tokenizer, [query, *candidates])
    print(query)
    for similarity, sentence in sorted(zip(vectors[1:] @ vectors[0], candidates), reverse=True):
        print(f"{similarity:6.2f}  {sentence}")


if __name__ == "__main__":
    main()
