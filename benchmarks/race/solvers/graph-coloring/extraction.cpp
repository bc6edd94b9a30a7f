// Independent set extraction and expansion, after EXTRACOL and E2COL (Wu and Hao, 2012) and XRLF
// (Johnson et al., 1991), for graphs too large or dense to search whole. Large independent sets
// of high degree become colours; the memetic search colours the rest; then the sets are handed
// back in stages. With a start, and in later rounds, some of the best answer's classes are kept.
// PARAM residual 300 100 800 log
// PARAM effort 0.5 0.15 0.85
// PARAM bias 1.0 0.2 3.0
// PARAM keep 0.5 0.0 0.9
// PARAM depth 5.0 1.0 40.0 log
// USES_START
#include "coloring.h"

// Tabu search, by adding and swapping, for a heavy independent set among the open vertices.
vector<int> heavySet(const vector<int>& open, const vector<double>& weight, double deadline) {
  const int LOCK = 4096;  // added to the tightness of vertices that may not enter
  vector<short> tight(graph.stride, LOCK);  // the number of neighbours in the set
  for (int v : open) tight[v] = 0;
  vector<int> set, heaviest, choices, release[32];
  double total = 0, most = 0;
  auto gather = [&](int limit) {
    for (int v = 0; v < graph.stride; v += 16) {
      __m256i loose = _mm256_cmpgt_epi16(_mm256_set1_epi16(limit + 1), load(&tight[v]));
      for (unsigned m = _mm256_movemask_epi8(loose) & 0x55555555; m; m &= m - 1)
        choices.push_back(v + __builtin_ctz(m) / 2);
    }
  };
  for (long tick = 1;; tick++) {
    for (int v : release[tick % 32]) tight[v] -= LOCK;
    release[tick % 32].clear(), choices.clear();
    gather(0);
    bool maximal = choices.empty();
    if (maximal && total > most) most = total, heaviest = set;
    if (tick % 128 == 0 && !heaviest.empty() && now() >= deadline) return heaviest;
    if (maximal && below(300))  // else a random vertex is forced in
      for (int limit = 1; limit <= 2 && choices.empty(); limit++) gather(limit);
    const vector<int>& from = choices.empty() ? open : choices;
    int v = from[below(from.size())], rival = from[below(from.size())];
    if (weight[rival] > weight[v] && below(2)) v = rival;
    if (tight[v] >= LOCK) continue;
    for (int i = set.size(); i-- && tight[v];) {
      int u = set[i];
      if (!graph.row(v)[u]) continue;
      set[i] = set.back(), set.pop_back(), total -= weight[u];
      graph.spread(tight.data(), u, -1), release[(tick + 3 + below(8)) % 32].push_back(u);
    }
    set.push_back(v), total += weight[v], tight[v] += LOCK, graph.spread(tight.data(), v, 1);
  }
}

// The vertices outside the first `fixed` colours.
vector<int> outside(const Colouring& col, int fixed) {
  vector<int> rest;
  for (int v = 0; v < graph.n; v++) if (col[v] < 0 || col[v] >= fixed) rest.push_back(v);
  return rest;
}

// Colours, or recolours, all but the first `fixed` colours.
void recolour(Colouring& col, int fixed, double deadline) {
  vector<int> rest = outside(col, fixed);
  if (rest.empty()) return;
  Graph g(rest.size());
  Colouring part;
  for (int i = 0; i < g.n; i++) {
    part.push_back(col[rest[i]] - fixed);
    for (int j = 0; j < i; j++) if (graph.row(rest[i])[rest[j]]) g.link(i, j);
  }
  part = duet(g, part[0] < 0 ? dsatur(g) : part, 10, 0.6, deadline);
  for (int i = 0; i < g.n; i++) col[rest[i]] = fixed + part[i];
  record(col);
}

// One round until `end`, from the largest classes of the best answer, a share `keep` of them.
void extractAndExpand(double keep, double end) {
  int n = graph.n, fixed = keep * colours(best), residual = min(option("residual"), 0.6 * n);
  Colouring col = shrink(best, fixed);
  vector<short> degree(graph.stride);  // among the open vertices
  vector<int> open = outside(col, fixed);
  for (int v : open) graph.spread(degree.data(), v, 1);
  vector<double> weight(n), weightOf(n);
  for (double d = 0, bias = option("bias"); d < n; d++) weightOf[d] = pow(d + 1, bias);
  double stop = now() + option("effort") * (end - now()), size = double(n) / colours(best);
  while (int(open.size()) > residual && timeLeft()) {
    for (int v : open) weight[v] = weightOf[degree[v]];
    double part = min(1.0, size / (open.size() - residual));
    vector<int> set = heavySet(open, weight, now() + part * (stop - now()));
    for (int v : set) col[v] = fixed, graph.spread(degree.data(), v, -1);
    size = set.size(), open = outside(col, ++fixed);
  }
  if (!timeLeft()) return;
  recolour(col, fixed, now() + 0.35 * (end - now()));
  // The larger subgraph is skipped if there is too little time to build it.
  if (end - now() > 2e-8 * n * n) recolour(col, fixed / 2, now() + 0.45 * (end - now()));
  duet(graph, col, 10, 0.6, end);
}

int main(int argc, char** argv) {
  setUp(argc, argv);
  int rounds = clamp(seconds / (2e-5 * graph.n * graph.n), 1.0, 50.0);
  for (int i = 0; i < rounds && timeLeft(); i++) {
    double keep = i || options.count("--start") ? option("keep") * uniform() : 0;
    extractAndExpand(keep, now() + (seconds - now()) / (rounds - i));
  }
}
