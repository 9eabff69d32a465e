"""The same question through each official SDK. A question is a list of texts and of files' bytes."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import anthropic
import ollama
import openai
from server.pictures import base64_of, data_url

APIS = ["chat", "responses", "messages", "ollama_chat", "ollama_generate"]
REFUSALS = (openai.BadRequestError, anthropic.BadRequestError, ollama.ResponseError)


@dataclass
class Answer:
    text: str
    prompt_tokens: int


def is_pdf(part):
    return part.startswith(b"%PDF")


def chat_part(part):
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if is_pdf(part):
        return {"type": "file", "file": {"filename": "a.pdf", "file_data": data_url(part, "application/pdf")}}
    return {"type": "image_url", "image_url": {"url": data_url(part)}}


def response_part(part):
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if is_pdf(part):
        return {"type": "input_file", "filename": "a.pdf", "file_data": data_url(part, "application/pdf")}
    return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}


def block(part):
    if isinstance(part, str):
        return {"type": "text", "text": part}
    kind, label = ("document", "application/pdf") if is_pdf(part) else ("image", "image/png")
    return {"type": kind, "source": {"type": "base64", "media_type": label, "data": base64_of(part)}}


def ollama_message(question, role="user"):
    text = "".join(part if isinstance(part, str) else "[img]" for part in question)
    return {"role": role, "content": text, "images": [part for part in question if isinstance(part, bytes)]}


def user(content):
    return {"role": "user", "content": content}


@dataclass
class Asker:
    """Its replies are greedy. The methods that start with `to_` take their API's own conversation."""

    openai: openai.OpenAI
    anthropic: anthropic.Anthropic
    ollama: ollama.Client
    model: str
    length: int = 16

    def ask(self, api, question):
        if api == "chat":
            return self.to_chat([user([chat_part(part) for part in question])])
        if api == "responses":
            return self.to_responses([user([response_part(part) for part in question])])
        if api == "messages":
            return self.to_messages([user([block(part) for part in question])])
        message = ollama_message(question)
        if api == "ollama_chat":
            return self.to_ollama_chat([message])
        reply = self.generate(message["content"], images=message["images"])
        return Answer(reply.response, reply.prompt_eval_count)

    def to_chat(self, messages):
        reply = self.openai.chat.completions.create(
            model=self.model, messages=messages, temperature=0, max_completion_tokens=self.length
        )
        return Answer(reply.choices[0].message.content, reply.usage.prompt_tokens)

    def respond(self, items, **more):
        return self.openai.responses.create(
            model=self.model, input=items, temperature=0, max_output_tokens=self.length, **more
        )

    def to_responses(self, items, **more):
        reply = self.respond(items, **more)
        return Answer(reply.output_text, reply.usage.input_tokens)

    def to_messages(self, messages):
        reply = self.anthropic.messages.create(
            model=self.model, messages=messages, max_tokens=self.length, extra_body={"temperature": 0}
        )
        cached = reply.usage.cache_read_input_tokens
        return Answer("".join(part.text for part in reply.content), reply.usage.input_tokens + cached)

    def options(self, **more):
        return {"temperature": 0, "num_predict": self.length, **more}

    def to_ollama_chat(self, messages, **options):
        reply = self.ollama.chat(self.model, messages, options=self.options(**options))
        return Answer(reply.message.content, reply.prompt_eval_count)

    def generate(self, prompt, **more):
        return self.ollama.generate(self.model, prompt, options=self.options(), **more)


@contextmanager
def asker_for(server, model, **more):
    clients = [
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0),
        anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0),
        ollama.Client(server.url, trust_env=False),
    ]
    with ExitStack() as stack:
        yield Asker(*map(stack.enter_context, clients), model, **more)
