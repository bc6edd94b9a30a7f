// Skyline best fit with a search over item sequences (Burke, Kendall and Whitwell, 2004; Wei
// et al., 2011), steered by item weights as in breakout search (Morris, 1993). It repacks one or
// two bins and the waiting items as a knapsack. Strong where many items must interlock tightly.
// PARAM effort 10 2 100 log
// PARAM growth 0.1 0.01 1.0 log
// PARAM fading 0.005 0.0005 0.05 log
// PARAM pairs 0.35 0.0 1.0
// PARAM power 1.1 1.0 1.8
// USES_START
#include "packing.h"

struct Gene { int item; Shape shape; bool lowSide, turns; };  // lowSide: by the lower neighbour.
struct Segment { int x, y; };                                 // It ends where the next begins.
struct Layout { vector<Rect> bins[2]; vector<Gene> order; double value; };

// Fills a bin's lowest gap again and again, taking genes out of `rest`: the first that fits, or
// if `snug` the first of those that meet most edges of the gap.
void fillBin(vector<Gene>& rest, bool snug, vector<Rect>& placed, vector<Gene>& order) {
  static vector<Segment> sky;
  sky = {{0, H}, {0, 0}, {W, H}};  // The first and last are walls.
  while (!rest.empty()) {
    int s = 1, chosen = -1, most = -1;
    for (int k = 2; k + 1 < (int)sky.size(); k++) if (sky[k].y < sky[s].y) s = k;
    int x = sky[s].x, y = sky[s].y, gap = sky[s + 1].x - x, room = H - y;
    if (room < minSide) break;
    int left = sky[s - 1].y - y, right = sky[s + 1].y - y;
    Shape shape{};
    for (int k = 0; k < (int)rest.size() && (snug || chosen < 0); k++) {
      auto consider = [&](int w, int h) {
        if (w > gap || h > room) return;
        int edges = !snug ? 0 : w == gap ? 2 + (h == left) + (h == right) : h == max(left, right);
        if (edges > most) most = edges, chosen = k, shape = {w, h};
      };
      consider(rest[k].shape.w, rest[k].shape.h);
      if (rest[k].turns) consider(rest[k].shape.h, rest[k].shape.w);
    }
    if (chosen < 0) sky[s].y += min(left, right);  // Give the gap up.
    else {
      Gene& gene = order.emplace_back(rest[chosen]);
      gene.shape = shape, rest.erase(rest.begin() + chosen);
      auto [w, h] = shape;
      if (w == gap) sky[s].y += h;
      else if ((left >= right) != gene.lowSide)
        sky[s].x += w, sky.insert(sky.begin() + s, {x, y + h});
      else x += gap - w, sky.insert(sky.begin() + ++s, {x, y + h});
      placed.push_back({x, y, w, h, gene.item});
    }
    if (s + 2 < (int)sky.size() && sky[s + 1].y == sky[s].y) sky.erase(sky.begin() + s + 1);
    if (s > 1 && sky[s - 1].y == sky[s].y) sky.erase(sky.begin() + s);
  }
}

// The weight in a bin, with a small reward for gathering the free area elsewhere.
double worth(const vector<Rect>& items, const Goal& goal) {
  double sum = 0, used = 0;
  for (auto& r : items) sum += goal.weight[r.item], used += area[r.item];
  return sum + 0.02 * used * used;
}

void mutate(vector<Gene>& genes) {
  int m = genes.size(), a = below(m), b = below(m), kind = below(10);
  if (kind < 4) swap(genes[a], genes[b]);
  else if (kind < 8) {
    if (kind < 6) a = max(a, m - 1 - below(3));  // Those left out come last.
    Gene moved = genes[a];
    genes.erase(genes.begin() + a), genes.insert(genes.begin() + b, moved), a = b;
  } else if (kind == 8) genes[a].lowSide ^= 1;
  if (genes[a].turns && (kind == 9 || below(3) == 0)) swap(genes[a].shape.w, genes[a].shape.h);
}

int main(int argc, char** argv) {
  setUp(argc, argv);
  const double effort = option("effort"), growth = option("growth"), fading = option("fading");
  const double pairs = option("pairs");
  Goal goal(option("power"));
  vector<bool> lowSide(n);
  vector<Gene> genes;
  Layout current, trial;
  for (long visit = 1; timeLeft(); visit++) {
    int m = goal.bins.size(), count = m > 1 && uniform() < pairs ? 2 : 1;
    if (visit % m == 0) goal.reweigh(growth, fading);
    int chosen[2] = {int(visit % m), int((visit + 1 + below(m - 1)) % m)};

    // The sequence: the bins' items from the bottom up, then some of the waiting ones.
    double old = 0;
    current.order.clear(), current.value = -1;
    auto append = [&](int i, Shape shape) {
      current.order.push_back({i, shape, lowSide[i], shapes[i].size() > 1});
    };
    for (int k = 0; k < count; k++) {
      auto& items = goal.bins[chosen[k]].items;
      stable_sort(items.begin(), items.end(), [](Rect a, Rect b) { return a.y < b.y; });
      for (auto& r : items) append(r.item, {r.w, r.h});
      old += worth(items, goal);
    }
    shuffle(goal.pool.begin(), goal.pool.end(), rng);
    int offered = min(goal.pool.size(), 4 + current.order.size());
    for (int k = 0; k < offered; k++) append(goal.pool[k], shapes[goal.pool[k]][0]);

    // Climb, accepting ties. Long sequences get more steps and mostly the snug rule.
    size_t length = current.order.size();
    bool snug = below(length / count + 2) >= 6;
    int steps = effort * length * (1 + length / 16.0);
    for (int step = 0; step < steps && (step % 64 < 63 || timeLeft()); step++) {
      genes = current.order, trial.order.clear(), trial.value = 0;
      if (step) do mutate(genes); while (below(3) == 0);
      for (int k = 0; k < count; k++) {
        trial.bins[k].clear(), fillBin(genes, snug, trial.bins[k], trial.order);
        trial.value += worth(trial.bins[k], goal);
      }
      trial.order.insert(trial.order.end(), genes.begin(), genes.end());
      if (genes.empty() || trial.value >= current.value - 1e-12) swap(current, trial);
      if (genes.empty()) break;
    }
    if (current.value < old - 1e-12) continue;

    size_t packed = 0;
    for (int k = 0; k < count; k++) {
      goal.bins[chosen[k]].clear();
      for (auto& r : current.bins[k]) goal.bins[chosen[k]].put(r), packed++;
    }
    goal.pool.erase(goal.pool.begin(), goal.pool.begin() + offered);
    for (auto& gene : current.order) lowSide[gene.item] = gene.lowSide;
    while (packed < length) goal.pool.push_back(current.order[packed++].item);
    goal.checkReached();
  }
}
