"""What transformers replies, for the model that the tests run."""

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GREEDY = ["--temperature", "0"]


def greedy_reply(reference, messages, tokens, **settings):
    tokenizer, model = reference
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    output = model.generate(**prompt, max_new_tokens=tokens, do_sample=False, **settings)
    return tokenizer.decode(output[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)


def user(text):
    return {"role": "user", "content": text}
