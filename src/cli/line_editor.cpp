#include "cli/line_editor.hpp"

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <clocale>
#include <csignal>
#include <cstdio>
#include <string_view>
#include <utility>

namespace turing::cli {
namespace {

constexpr int kHistoryLines = 1000;

// Bracketed paste: on request, a terminal puts marks around pasted text.
constexpr const char* kMarkPastes = "\x1b[?2004h";
constexpr const char* kStopMarkingPastes = "\x1b[?2004l";
constexpr const char* kPasteStart = "\x1b[200~";
constexpr std::wstring_view kPasteEnd = L"\x1b[201~";

// Pushed to reach libedit's own Enter, which no function of ours can call. No key sends it.
constexpr const char* kSend = "\x1b[send~";

// Ours, and those that a shell has and libedit's Emacs map lacks.
constexpr std::pair<const char*, const char*> kBindings[] = {
    {kPasteStart, "paste"},
    {kSend, "ed-newline"},
    {"^C", "drop"},
    {"^J", "enter"},
    {"^M", "enter"},
    {"\x1b^J", "break-line"},  // Alt-Enter
    {"^I", "ed-insert"},
    {"^R", "em-inc-search-prev"},
    {"^W", "ed-delete-prev-word"},
    {"\x1b[1;5D", "ed-prev-word"},  // Ctrl-Left
    {"\x1b[1;5C", "em-next-word"},  // Ctrl-Right
    {"\x1b[1;3D", "ed-prev-word"},  // Alt-Left
    {"\x1b[1;3C", "em-next-word"},  // Alt-Right
};

std::atomic<bool> pressed{false};

void send_to_terminal(const char* command) {
  if (isatty(STDERR_FILENO) != 0) std::fputs(command, stderr);
}

const char* prompt(EditLine* /*editor*/) { return "> "; }

// Inserts all up to the closing mark as text, not as keys.
unsigned char paste(EditLine* editor, wint_t /*key*/) {
  std::wstring text;
  for (wchar_t next = 0, last = 0; !text.ends_with(kPasteEnd); last = next) {
    if (el_wgetc(editor, &next) != 1) return CC_EOF;
    // While libedit edits, CR and LF arrive swapped.
    const bool ends_crlf = last == L'\n' && next == L'\r';
    if (!ends_crlf) text += next == L'\r' ? L'\n' : next;
  }
  text.resize(text.size() - kPasteEnd.size());
  el_winsertstr(editor, text.c_str());
  return CC_REFRESH;
}

unsigned char break_line(EditLine* editor, wint_t /*key*/) {
  el_insertstr(editor, "\n");
  return CC_REFRESH;
}

// Text pasted during a reply has no marks, but shows itself by the input that waits behind a line's end.
unsigned char press_enter(EditLine* editor, wint_t key) {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN, .revents = 0};
  if (poll(&input, 1, 0) == 1) return break_line(editor, key);
  el_push(editor, kSend);
  return CC_NORM;
}

unsigned char drop(EditLine* editor, wint_t /*key*/) {
  pressed = true;
  el_push(editor, kSend);
  return CC_NORM;
}

EditLine* start_editor() {
  std::setlocale(LC_CTYPE, "C.UTF-8");  // models read UTF-8, whatever the user's locale says
  return el_init("turing", stdin, stderr, stderr);
}

}  // namespace

LineEditor::LineEditor() : history_(history_init(), history_end), editor_(start_editor(), el_end) {
  HistEvent event;
  history(history_.get(), &event, H_SETSIZE, kHistoryLines);
  EditLine* editor = editor_.get();
  el_set(editor, EL_HIST, history, history_.get());
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_PROMPT, prompt);
  el_set(editor, EL_SIGNAL, 1);  // follows Ctrl-Z and the window's size
  el_wset(editor, EL_ADDFN, L"paste", L"", paste);
  el_wset(editor, EL_ADDFN, L"enter", L"", press_enter);
  el_wset(editor, EL_ADDFN, L"break-line", L"", break_line);
  el_wset(editor, EL_ADDFN, L"drop", L"", drop);
  for (const auto& [keys, action] : kBindings) el_set(editor, EL_BIND, keys, action, nullptr);
  // Ctrl-C is a key while editing, because libedit misses a signal that comes between two of its reads.
  el_set(editor, EL_SETTY, "-d", "-intr", nullptr);
  std::signal(SIGINT, [](int) { pressed = true; });
}

LineEditor::~LineEditor() { std::signal(SIGINT, SIG_DFL); }

std::optional<std::string> LineEditor::read() {
  el_resize(editor_.get());
  // In editing mode before the prompt shows, so that no key meets the terminal's own line editing.
  el_set(editor_.get(), EL_PREP_TERM, 1);
  pressed = false;
  send_to_terminal(kMarkPastes);
  int length = 0;
  const char* typed = el_gets(editor_.get(), &length);
  send_to_terminal(kStopMarkingPastes);
  if (typed == nullptr) {
    std::fputs("\n", stderr);
    return std::nullopt;
  }
  if (pressed.exchange(false)) return "";
  std::string line = typed;
  line.erase(line.find_last_not_of(" \t\n") + 1);
  HistEvent event;
  if (!line.empty()) history(history_.get(), &event, H_ENTER, line.c_str());
  return line;
}

bool LineEditor::interrupted() { return pressed; }

}  // namespace turing::cli
