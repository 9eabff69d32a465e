#include "cli/line_editor.hpp"

#include <atomic>
#include <clocale>
#include <csignal>
#include <cstdio>

namespace turing::cli {
namespace {

constexpr int kHistoryLines = 1000;

std::atomic<bool> pressed{false};

// Without SA_RESTART in `flags`, Ctrl-C also breaks off a call that is waiting.
void catch_interrupts(int flags) {
  struct sigaction action {};
  action.sa_handler = [](int) { pressed = true; };
  action.sa_flags = flags;
  sigaction(SIGINT, &action, nullptr);
}

const char* prompt(EditLine* /*editor*/) { return "> "; }

EditLine* start_editor() {
  std::setlocale(LC_CTYPE, "C.UTF-8");  // models read UTF-8, whatever the user's locale says
  return el_init("turing", stdin, stderr, stderr);
}

}  // namespace

LineEditor::LineEditor() : history_(history_init(), history_end), editor_(start_editor(), el_end) {
  HistEvent event;
  history(history_.get(), &event, H_SETSIZE, kHistoryLines);
  el_set(editor_.get(), EL_HIST, history, history_.get());
  el_set(editor_.get(), EL_EDITOR, "emacs");
  el_set(editor_.get(), EL_PROMPT, prompt);
}

LineEditor::~LineEditor() { std::signal(SIGINT, SIG_DFL); }

std::optional<std::string> LineEditor::read() {
  catch_interrupts(0);
  pressed = false;
  // In editing mode before the prompt shows, so that no key meets the terminal's own line editing.
  el_set(editor_.get(), EL_PREP_TERM, 1);
  int length = 0;
  const char* typed = el_gets(editor_.get(), &length);
  catch_interrupts(SA_RESTART);
  const bool dropped = pressed.exchange(false);
  if (typed == nullptr) {
    std::fputs("\n", stderr);
    return dropped ? std::optional<std::string>("") : std::nullopt;
  }
  std::string line = typed;
  if (line.ends_with('\n')) line.pop_back();
  HistEvent event;
  if (!line.empty()) history(history_.get(), &event, H_ENTER, line.c_str());
  return line;
}

bool LineEditor::interrupted() { return pressed; }

}  // namespace turing::cli
