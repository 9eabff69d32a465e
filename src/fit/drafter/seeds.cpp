#include "fit/drafter/seeds.hpp"

#include <utility>

namespace turing::drafter {
namespace {

// A bar parts a chat's messages, and the choices of a list. Each {slot} takes a choice from its list.
constexpr std::string_view kChats[] = {
    "Explain {topic} to {person}.|{follow}",
    "What should everyone know about {topic}?|{follow}",
    "Give me a short history of {topic}.|{question}",
    "Write an encyclopedia article about {topic}, with names, places and dates.|{question}|{question}",
    "Write an encyclopedia entry on a famous person connected with {topic}.|{question}|{summary}",
    "Describe one particular event in the history of {topic}.|{question}|{summary}",
    "Write a news report about {topic}, quoting {person}.|{summary}",
    "Write a newspaper story about something that happened to {name}, {person}, last week.|{summary}",
    "Report today's news on {topic} as a wire agency would, with figures.|{summary}|{question}",
    "Write the abstract of a study of {topic}.|{summary}",
    "Ask one short trivia question about {topic}. Do not answer it.|{reply}",
    "Write one question about {topic} that starts with Who, When or Where.|{reply}|{follow}",
    "Write a question that {person} might ask about {topic}.|{reply}|{follow}",
    "Write a one-sentence request for help that {person} might send.|{reply}|{follow}",
    "who is the best known name in {topic}|when was that|where did it happen",
    "what is the meaning of {topic}|how many kinds are there|who started it",
    "Compare {topic} with {topic}.|{follow}",
    "What are the arguments for and against more spending on {topic}?|{follow}",
    "How does {topic} affect {topic}? Give your reasons.|{follow}",
    "List five tips about {topic} for {person}.|{follow}",
    "I am {person}, and I am worried about {topic}. What should I do?|{follow}",
    "Make a step-by-step plan for a project on {topic}.|{follow}",
    "Write a short story about {person} and {topic}.|{rewrite}",
    "Write a scene in which {name} argues with {person}.|{summary}",
    "Write a poem about {topic}.|{rewrite}",
    "Write an email to {person} about {topic}.|{rewrite}",
    "Write a lively blog post about {topic}.|{rewrite}",
    "Write a review of a book or a film about {topic}.|Is that review positive or negative? Say why.",
    "Write a persuasive speech on {topic}.|{rewrite}",
    "Speak as {person} would, and tell me about your day.|What do you think of {topic}?",
    "You are {person}. Stay in that role, and give me your view of {topic}.|{follow}",
    "Write three sentences in {language} about {topic}.|Translate this into English: {reply}",
    "Write a line of news in {language} about {topic}.|Put this {language} text into English: {reply}",
    "Write two sentences of news about {topic}.|Translate into {language}: {reply}|Now back into English.",
    "Write a paragraph of facts about {topic}.|Give the names and numbers in it as JSON.|Now as a table.",
    "Write a word problem about {things} and money, without solving it.|{reply}|Check that answer.",
    "Write an arithmetic problem about {person}, without its solution.|{reply} Think step by step.",
    "{name} has {large} {things}, gives away {small} and sells the rest for ${small} each. For how much?",
    "A box holds {small} {things}. {name} buys {small} boxes a week for {small} weeks. How many in all?",
    "{name} works {small} hours a day at ${large} an hour, and saves {large}% of it. How much in a week?",
    "{name} has {small} more {things} than {name}, who has twice as many as {name}'s {large}. The total?",
    "A train covers {large} miles in {small} hours. How long do {large} miles take? Show the steps.",
    "Solve {small}x + {large} = {large}, step by step.|Now find the area of a {small} by {large} rectangle.",
    "Pose a logic puzzle about {name} and {name}.|Solve it, and explain your reasoning.",
    "Write a {code} function that {program}.|{revise}",
    "Write a {code} program that {program}. Give only the code.|{revise}|{revise}",
    "How would I write {code} code that {program}?|{revise}",
    "Design a SQL schema for data on {topic}.|Write a query for it.",
};

constexpr std::string_view kOpenings =
    "An introduction to {topic}\n\n|The history of {topic}\n\n|Ten facts about {topic}\n\n1.|"
    "(Reuters) - New figures on {topic}|Police said on Monday that {name}, {person},|"
    "Abstract. We study {topic}|Q: What should {person} know about {topic}?\nA:|"
    "Dear {name},\n\nI am writing about {topic}.|Chapter {small}\n\n{name} was {person}, and|"
    "I have been thinking about {topic} lately.|Interviewer: Tell us about {topic}.\n{name}:|"
    "Problem: {name} has {large} {things} and|Exercise {large}. Solve {small}x +|"
    "Here is a {code} function that {program}:\n\n```|# A script that {program}\nimport|"
    "English: I like {topic}.\n{language}:";

constexpr std::string_view kTopics =
    "volcanoes|the Roman Empire|electric cars|chess|coral reefs|inflation|jazz|vaccines|the Moon landings|"
    "baking bread|football|basketball|tennis|the Olympic Games|cricket|baseball|climate change|"
    "machine learning|social media|online privacy|the French Revolution|the Second World War|ancient Egypt|"
    "the Cold War|the Silk Road|the printing press|the American Civil War|the Industrial Revolution|"
    "the Vikings|medieval castles|black holes|the solar system|photosynthesis|DNA|evolution|"
    "the immune system|the human brain|sleep|diabetes|heart disease|mental health|nutrition|running|yoga|"
    "cancer research|hospitals|earthquakes|hurricanes|floods|wildfires|deserts|rainforests|rivers|whales|"
    "bees|dogs|horses|birds|dinosaurs|gardening|farming|coffee|wine|street food|restaurants|"
    "the stock market|banks|taxes|housing prices|pensions|small businesses|advertising|trade unions|"
    "international trade|job interviews|remote work|leadership|customer service|elections|"
    "the Supreme Court|the United Nations|the European Union|immigration|human rights|the police|prisons|"
    "a murder trial|local government|the army|a peace treaty|schools|universities|libraries|"
    "learning a language|raising children|weddings|friendship|growing old|charity|religion|Buddhism|"
    "Greek myths|ethics|free will|Shakespeare|modern novels|poetry|Hollywood films|television series|"
    "rock bands|pop singers|classical music|theatre|painting|photography|fashion|architecture|video games|"
    "comic books|museums|smartphones|the internet|databases|cybersecurity|robots|cloud computing|"
    "solar power|nuclear energy|oil and gas|recycling|bridges|railways|airlines|ships|bicycles|"
    "road accidents|quantum physics|chemical reactions|electricity|probability|prime numbers|geometry|"
    "statistics|London|New York|California|Paris|Germany|Italy|Russia|China|Japan|India|Australia|Canada|"
    "Mexico|Brazil|Africa|the Middle East|Antarctica|camping|holidays|moving house|Christmas|newspapers|"
    "famous inventors|kings and queens|presidents";

constexpr std::string_view kPeople =
    "a teacher|a doctor|a ship's captain|a detective|a farmer|a journalist|a lawyer|an engineer|a chef|"
    "a football coach|a scientist|a ten-year-old|a grandmother|a tour guide|a mayor|a student|a shop owner|"
    "a historian|a pilot|a musician|a nurse|a soldier|a manager|a wizard";

constexpr std::string_view kNames =
    "Anna|Tom|Maria|James|Wei|Sara|David|Priya|John|Emma|Omar|Lucy|Mark|Olivia|Peter|Kate";

constexpr std::string_view kThings =
    "apples|books|tickets|marbles|cookies|chairs|eggs|stamps|shirts|bottles|pencils|flowers|toys|pizzas|"
    "bricks|cards";

constexpr std::string_view kLanguages =
    "German|French|Spanish|German|Italian|Portuguese|French|Spanish|Dutch|Chinese";

constexpr std::string_view kCodeLanguages =
    "Python|Python|Python|Python|JavaScript|JavaScript|Java|C++|C|Go|Rust|TypeScript";

constexpr std::string_view kPrograms =
    "merges two sorted lists|counts the words in a file|checks whether a number is prime|"
    "reverses a linked list|parses a date|finds the shortest path in a graph|"
    "removes duplicates from an array|validates an email address|computes a moving average|"
    "walks a binary tree|reads a CSV file and sums a column|caches its results|"
    "retries a failed HTTP request|multiplies two matrices|does a binary search|sorts records by two keys|"
    "converts temperatures|manages a bank account|keeps a to-do list|checks that brackets are balanced|"
    "finds the most frequent element|shuffles a deck of cards|serves JSON over HTTP|"
    "renames the files in a folder|computes factorials|implements a queue";

constexpr std::string_view kFollowUps =
    "Tell me more.|Why is that?|Give an example.|What are the drawbacks?|Can you put that more simply?|"
    "What might change in the future?|Are you sure? Check it again.|How does that relate to {topic}?|"
    "What would a critic say?|Go into the second point.";

constexpr std::string_view kQuestions =
    "According to that text, who was involved?|When did it begin?|Where did it take place?|"
    "From the text above, what was the main cause?|Answer from the passage: what was the result?|"
    "Which came first, and in what year?|Ask a question about that passage, and answer it.";

constexpr std::string_view kSummaries =
    "Summarize that.|Summarize the text above in three sentences.|Give the main points.|"
    "What is this article about?|Write a short summary of it.|Sum it up in one paragraph.";

constexpr std::string_view kRewrites =
    "Rewrite it more formally.|Make it shorter.|Make it funnier.|Continue it.|"
    "Criticise it, and suggest improvements.|Rewrite it for {person}.";

constexpr std::string_view kRevisions =
    "Explain how it works.|Add comments and error handling.|Write tests for it.|"
    "What is its complexity? Make it faster.|Translate it to {code}.|Is there a bug in it?";

constexpr std::pair<std::string_view, std::string_view> kSlots[] = {
    {"{topic}", kTopics},      {"{person}", kPeople},      {"{name}", kNames},
    {"{things}", kThings},     {"{language}", kLanguages}, {"{code}", kCodeLanguages},
    {"{program}", kPrograms},  {"{follow}", kFollowUps},   {"{question}", kQuestions},
    {"{summary}", kSummaries}, {"{rewrite}", kRewrites},   {"{revise}", kRevisions}};

std::vector<std::string> split(std::string_view list) {
  std::vector<std::string> parts(1);
  for (const char letter : list) {
    if (letter == '|') {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

std::string choose(std::string_view list, Dice& dice) {
  const std::vector<std::string> choices = split(list);
  return choices[dice.below(choices.size())];
}

std::string choose_for(std::string_view slot, Dice& dice) {
  if (slot == "{small}") return std::to_string(2 + dice.below(11));
  if (slot == "{large}") return std::to_string(15 + dice.below(76));
  for (const auto& [name, list] : kSlots) {
    if (name == slot) return choose(list, dice);
  }
  return std::string(slot);
}

// A choice may hold slots too, though never at its start.
std::string fill(std::string text, Dice& dice) {
  for (size_t at = text.find('{'); at != std::string::npos; at = text.find('{', at + 1)) {
    const size_t size = text.find('}', at) + 1 - at;
    text.replace(at, size, choose_for(text.substr(at, size), dice));
  }
  return text;
}

}  // namespace

std::vector<std::string> draw_messages(Dice& dice) {
  return split(fill(std::string(kChats[dice.below(std::size(kChats))]), dice));
}

std::string draw_opening(Dice& dice) { return fill(choose(kOpenings, dice), dice); }

}  // namespace turing::drafter
