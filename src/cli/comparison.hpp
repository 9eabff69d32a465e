#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "base/atomic_file.hpp"
#include "cli/contenders.hpp"
#include "cli/plot.hpp"

namespace turing::cli {

// How one entrant did at a measure.
struct Showing {
  std::vector<std::string> cells;  // of the table
  Json figures;                    // the same, for JSON
  double quality;                  // for the plot
  double tokens_per_second;        // 0 if it never decoded
};

// The rows of an evaluation, and its table, JSON and plot.
class Comparison {
 public:
  // Checks every row, and that the plot can be written, before any work. `files` are the model's.
  Comparison(const EvalFlags& flags, const ModelFiles& files, const RuntimeOptions& options, int context,
             int spare_context = 0);

  // The baseline if there is one, then the exact model, then its variants.
  const std::vector<Entrant>& entrants() const { return entrants_; }

  // `summary` is the line above the table, and `facts` says the same in JSON.
  void report(const std::string& summary, Json facts, std::vector<std::string> headings,
              const std::vector<Showing>& showings, const Axis& quality);

 private:
  void print_table(std::vector<std::string> headings, const std::vector<Showing>& showings) const;

  bool json_;
  int context_;
  std::string title_;
  std::vector<Entrant> entrants_;
  std::optional<AtomicFile> plot_;
};

ModelFiles open_generator(const ModelFlags& flags);

}  // namespace turing::cli
