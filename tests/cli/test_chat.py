"""`turing run` on a terminal."""

import pytest
from cli.oracle import GREEDY, greedy_reply, user
from cli.terminal import Terminal


def test_chat_edits_utf8_and_remembers_the_conversation(build, smol, reference):
    messages = [user("My name is Zoë.")]
    first = greedy_reply(reference, messages, 12)
    messages += [{"role": "assistant", "content": first}, user("What is my name?")]
    with Terminal(build, "run", smol, *GREEDY, "--max-tokens", "12") as terminal:
        terminal.read_until("> ")
        assert terminal.ask("My name is Zoë語\x7f.") == first.strip()
        assert terminal.ask("What is my name?") == greedy_reply(reference, messages, 12).strip()
        terminal.type("/clear\r")
        terminal.read_until("\n> ")
        assert terminal.ask("My name is Zoë.") == first.strip()
        terminal.type("\x04")
        assert terminal.process.wait(60) == 0


@pytest.mark.parametrize(
    "keys",
    [
        "\x1b[200~Pet:\tcat\r\rName: Zoë\r\x1b[201~Who?",
        "\x1b[200~Pet:\tcat\r\n\r\nName: Zoë\r\nWho?\r\n\x1b[201~",
        "Pet:\tcat\r\rName: Zoë\rWho?",
        "Pet:\tcat\x1b\r\x1b\rName: Zoë\x1b\rWho?",
        "cat\r\rName: Zoë\rWhy not\x17\x17Who?\x01Pet:\t",
    ],
    ids=["marked paste", "with CRLF", "unmarked paste", "Alt-Enter", "edited"],
)
def test_several_lines_are_one_message(build, turing, smol, keys):
    flags = [*GREEDY, "--max-tokens", "1", "--logprobs", "1"]  # any change to the message moves the figures
    expected = turing("run", smol, "Pet:\tcat\n\nName: Zoë\nWho?", *flags)[0]
    with Terminal(build, "run", smol, *flags) as terminal:
        terminal.read_until("> ")
        terminal.type(keys + "\r")
        assert expected in terminal.read_until("\n\n> ") + "\n"


def test_a_long_chat_forgets_its_oldest_turns(build, smol, reference):
    system = {"role": "system", "content": "Be brief."}
    flags = [*GREEDY, "--max-tokens", "6", "--context", "80", "--system", system["content"]]
    with Terminal(build, "run", smol, *flags) as terminal:
        terminal.read_until("> ")
        terminal.ask("My name is Zoë.")
        kept = [
            system,
            user("My name is Bob."),
            {"role": "assistant", "content": terminal.ask("My name is Bob.")},
        ]
        assert "but the context holds 80" in terminal.ask("1" * 80)
        question = "Please tell me now, in very few words, what my name is."
        notice, reply = terminal.ask(question).split("\n", 1)
        assert "forgot the oldest 2 messages" in notice
        assert reply == greedy_reply(reference, [*kept, user(question)], 6).strip()
        assert "Ctrl-D leaves" in terminal.ask("/help ")
        terminal.type("/bye\r")
        assert terminal.process.wait(60) == 0


def test_ctrl_c_stops_the_reply_and_not_the_chat(build, smol, reference):
    endless = f"{reference[0].encode(' moon')[0]}=100"
    with Terminal(build, "run", smol, "--logit-bias", endless, "--context", "1000") as terminal:
        terminal.read_until("> ")
        assert "but the context holds 1000" in terminal.ask("1" * 1000)
        for _ in range(2):
            terminal.type("Go.\r")
            terminal.read_until(" moon moon")
            terminal.type("\x03")
            assert "is full" not in terminal.read_until("\n> ")
        terminal.type("Never mind\x03")
        terminal.read_until("mind")
        assert "moon" not in terminal.read_until("> ")
        terminal.type("\x04")
        assert terminal.process.wait(60) == 0


def test_a_message_stopped_before_its_reply_is_forgotten(build, turing, smol):
    flags = [*GREEDY, "--max-tokens", "1", "--logprobs", "1"]
    with Terminal(build, "run", smol, *flags) as terminal:
        terminal.read_until("> ")
        terminal.type("1" * 4000 + "\r")
        terminal.read_until("reading the prompt")
        terminal.type("\x03")
        assert "forgot that message" in terminal.read_until("\n> ")
        assert terminal.ask("Hi") == turing("run", smol, "Hi", *flags)[0].strip()
        terminal.type("/quit\r")
        assert terminal.process.wait(60) == 0


def test_a_model_cannot_drive_the_terminal(build, turing, smol, reference):
    (escape,) = reference[0].encode("\x1b")
    args = ["run", smol, "Hi", "--logit-bias", f"{escape}=100", "--max-tokens", "2"]
    with Terminal(build, *args) as terminal:
        assert terminal.read_until("\n") == "␛␛"
    assert turing(*args)[0] == "\x1b\x1b\n"
