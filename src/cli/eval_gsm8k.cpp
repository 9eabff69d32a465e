#include <algorithm>

#include "cli/comparison.hpp"
#include "cli/input.hpp"
#include "cli/stage.hpp"
#include "fit/answers.hpp"
#include "fit/gsm8k.hpp"

namespace turing::cli {
namespace {

constexpr int kAtOnce = 16;

struct Problem {
  std::string question;
  double answer;
};

std::vector<Problem> read_problems(const std::string& path, int most) {
  std::vector<Problem> problems;
  for_each_json_line(path, [&](const Json& record, const std::string& origin) {
    if (!record.contains("question") || !record["question"].is_string())
      fail("{} has no \"question\" that is text", origin);
    const Json solution = record.value("answer", Json());
    std::optional<double> answer;
    if (solution.is_number()) answer = solution.get<double>();
    if (solution.is_string()) answer = final_number(solution.get<std::string>());
    if (!answer) fail("{} has no \"answer\" that ends in a number", origin);
    if (std::ssize(problems) < most) problems.push_back({record["question"], *answer});
  });
  return problems;
}

Request pose(const Prompter& prompter, const std::string& question) {
  if (prompter.chat_template().empty()) {
    Request request = prompter.complete(fmt::format("Question: {}\nAnswer:", question));
    request.stop.emplace_back("\nQuestion:");
    return request;
  }
  const std::string turn =
      question + "\nWork it out step by step, and end with \"The answer is\" and the number.";
  return ask_in_chat(prompter, std::span(&turn, 1));
}

// The first is answered alone, which times decoding.
std::vector<Answer> solve(const Entrant& entrant, std::span<const Request> requests, DecodeTimer& timer) {
  std::vector<Answer> answers;
  const Stage stage(entrant.label);
  entrant.contender.load([&](Engine& engine) {
    for (const std::span<const Request> part : {requests.first(1), requests.subspan(1)}) {
      const auto on_answer = [&](int done) {
        stage(static_cast<double>(answers.size() + done) / static_cast<double>(requests.size()));
      };
      std::ranges::move(answer_all(engine, part, kAtOnce, entrant.contender.prepare, timer, on_answer),
                        std::back_inserter(answers));
    }
  });
  return answers;
}

}  // namespace

void eval_gsm8k(const Gsm8kFlags& flags) {
  const std::vector<Problem> problems = read_problems(*flags.data, flags.problems);
  ModelFiles files = open_generator(flags.model);
  const Prompter prompter(open_generator(flags.model).text, files.defaults, files.info.context, files.preset);
  std::vector<Request> requests;
  int context = 0;
  for (const Problem& problem : problems) {
    Request& request = requests.emplace_back(pose(prompter, problem.question));
    request.sampling = {.temperature = 0};
    request.max_tokens = flags.max_tokens;
    request.lane = Lane::kBatch;
    const int prompt = static_cast<int>(request.prompt.size());
    if (prompt >= files.info.context)
      fail("problem {} has {} tokens, but the model's context is {}", requests.size(), prompt,
           files.info.context);
    context = std::max(context, std::min(prompt + flags.max_tokens, files.info.context));
  }
  RuntimeOptions options = flags.model.runtime;
  options.sequences = kAtOnce;
  Comparison comparison(flags, files, options, context);

  std::vector<Showing> showings;
  std::vector<Answer> reference;
  for (const Entrant& entrant : comparison.entrants()) {
    DecodeTimer timer;
    const std::vector<Answer> answers = solve(entrant, requests, timer);
    if (reference.empty()) reference = answers;
    int correct = 0, same = 0;
    Json replies = Json::array();
    for (size_t index = 0; index < problems.size(); ++index) {
      const std::optional<double> number = final_number(answers[index].text);
      correct += number == problems[index].answer ? 1 : 0;
      same += number == final_number(reference[index].text) ? 1 : 0;
      replies.push_back(answers[index].text);
    }
    const double share = 100.0 * correct / static_cast<double>(problems.size());
    showings.push_back({{std::to_string(correct), fmt::format("{:.1f}%", share), std::to_string(same)},
                        {{"correct", correct}, {"same_answer", same}, {"replies", replies}},
                        share,
                        timer.tokens_per_second()});
  }
  comparison.report(fmt::format("{} problems, in up to {} tokens each", problems.size(), flags.max_tokens),
                    {{"problems", problems.size()}, {"max_tokens", flags.max_tokens}},
                    {"correct", "share", "same answer"}, showings, {"problems solved, %"});
}

}  // namespace turing::cli
