// Sequential value correction (Mukhacheva and Zalgaller 1993; Belov and Scheithauer 2007) around
// a restricted dynamic programme over whole strips, after Parreno and Alvarez-Valdes (2020).
// States are closed strips, and compete with those that have used as much glass, not as many
// items, so no waste is hidden in an open front. After each pass, the items of wasteful strips
// gain value, and so are placed while they still have good partners.
// PARAM bonus 0.05 0.01 0.3 log
// PARAM power 1.4 0.8 2.2
// PARAM balance 0.04 0.003 0.5 log
// PARAM bucket 750 200 2000 log
// PARAM states 0.3 0.05 1.0 log
// PARAM learning 0.25 0.02 0.8 log
// PARAM weight 0.4 0.0 1.2
// PARAM growth 1.8 1.1 4.0
// USES_START
#include "glass.h"

vector<double> correction;  // for each item, as a share of its area

// Moves each item's correction towards the excess waste rate of its strip in this plan.
void learn(const Plan& plan) {
  if (plan.empty()) return;
  double total = 0, rate = option("learning");
  for (auto& item : items) total += item.area;
  double meanWaste = 1 - total / H / plan.back().end();
  vector<int> starts = stripStarts(plan);
  auto edge = [&](size_t i) {
    return i < plan.size() ? plan[i].plate * W + plan[i].x0 : plan.back().end();
  };
  for (size_t k = 0; k + 1 < starts.size(); k++) {
    vector<int> members;
    double area = 0;
    for (int j = starts[k]; j < starts[k + 1]; j++)
      for (int i : {plan[j].a, plan[j].b})
        if (i >= 0) members.push_back(i), area += items[i].area;
    double waste = 1 - area / H / (edge(starts[k + 1]) - edge(starts[k]));
    for (int i : members) correction[i] += rate * (min(waste - meanWaste, 0.3) - correction[i]);
  }
}

// Packs the best plan's items from step `from` on. The states are kept in buckets by position;
// from each bucket in turn, one beam grows the next strips of all its states together.
Plan stripPass(int from, int width, int bound) {
  Search search(from, best.size(), bound);
  search.setPrices(0.3);
  double weight = option("weight"), share = option("states");
  for (int i : search.list) search.price[i] += weight * correction[i] * items[i].area;
  int bucketSize = option("bucket");
  Pace pace(clamp(width, 1, search.maxWidth / 6));
  map<int, Pool> buckets;
  buckets[search.root.step.end() / bucketSize].nodes = {search.root};
  Pool pools[3];
  while (!buckets.empty()) {
    int bucket = buckets.begin()->first, states = 1 + share * pace.width;
    pools[0] = move(buckets.begin()->second), buckets.erase(bucket), pools[0].trim(states);
    if (!pools[0].nodes.empty()) pace.update(pools[0].nodes[0].area / search.totalArea);
    for (int level = 0, idle = 0; idle < 2; level++) {
      Pool &pool = pools[level % 3], &one = pools[(level + 1) % 3], &two = pools[(level + 2) % 3];
      pool.trim(pace.width), idle = pool.nodes.empty() ? idle + 1 : 0;
      for (Node& node : pool.nodes) {
        if (expansions % 64 == 0 && !timeLeft()) return search.found;
        int id = search.expand(node, one, two, pace.width, level == 0);
        if (level == 0) continue;
        // Closing the strip here makes a state of a later bucket.
        node.step = Search::closed(node.step), node.parent = id;
        node.key = committed(node.step) - node.value;
        Pool& target = buckets[max(bucket + 1, node.step.end() / bucketSize)];
        if (node.key < target.limit) target.add(node, states);
      }
      pool.clear();
    }
    for (Pool& pool : pools) pool.clear();
  }
  return search.found;
}

int main(int argc, char** argv) {
  load(argc, argv);
  correction.assign(items.size(), 0);
  for (int width = 2; best.empty(); width *= 2) beamFrom(0, width, 0);
  learn(best);
  for (double width = 2; timeLeft();) {
    double start = now();
    Plan plan = stripPass(0, lround(width), NO_BOUND);  // unbounded, so as to learn from it
    offer(plan), learn(plan);
    // The corrected values also get a try at the later part of the best plan.
    vector<int> starts = stripStarts(best);
    int from = starts[int((starts.size() - 1) * (0.5 + 0.45 * uniform()))];
    if (timeLeft()) offer(stripPass(from, 2 * width, bestEnd()));
    width = nextWidth(width, option("growth"), start);
  }
}
