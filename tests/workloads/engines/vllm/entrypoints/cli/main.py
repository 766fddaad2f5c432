import argparse

from vllm import LLM, SamplingParams

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for flag in ("--batch-size", "--input-len", "--output-len"):
        parser.add_argument(flag, type=int)
    sizes = parser.parse_known_args()[0]
    prompts = [{"prompt_token_ids": [0] * sizes.input_len}] * sizes.batch_size
    sampling = SamplingParams(ignore_eos=True, max_tokens=sizes.output_len, detokenize=False)
    LLM().generate(prompts, sampling_params=sampling, use_tqdm=False)
