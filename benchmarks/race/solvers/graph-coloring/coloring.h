// What the graph-colouring solvers share: the graph, the first answer, the record keeping,
// TabuCol and the two-parent memetic search that is built on it.
#include <immintrin.h>
#include <climits>
#include <cstdio>
#include "../common.h"

using Colouring = vector<int>;  // each vertex's colour, or -1 for none
double now() { return double(clock()) / CLOCKS_PER_SEC; }
int colours(const Colouring& col) { return *max_element(col.begin(), col.end()) + 1; }
__m256i load(const short* p) { return _mm256_loadu_si256((const __m256i*)p); }

struct Graph {
  int n, stride, words;   // the stride is an odd multiple of 16, which suits vectors and caches
  vector<int8_t> matrix;  // -1 for an edge, so that it serves as a mask
  vector<uint64_t> bits;
  vector<vector<int>> adj;
  explicit Graph(int n = 0) : n(n), stride(((n + 15) / 16 | 1) * 16), words((n + 63) / 64),
                              matrix(size_t(n) * stride), bits(n * words), adj(n) {}
  const int8_t* row(int v) const { return &matrix[size_t(v) * stride]; }
  void link(int u, int v) {
    if (u == v || row(u)[v]) return;
    for (int side = 0; side < 2; side++, swap(u, v)) {
      matrix[size_t(u) * stride + v] = -1, adj[u].push_back(v);
      bits[u * words + v / 64] |= 1ULL << v % 64;
    }
  }
  // Adds the amount to the count of each neighbour of v.
  template <class T> void spread(T* __restrict count, int v, int amount) const {
    const int8_t* __restrict mask = row(v);
    if (int(adj[v].size()) * 16 < n) for (int u : adj[v]) count[u] += amount;
    else for (int u = 0, end = stride; u < end; u++) count[u] += mask[u] & T(amount);
  }
} graph;

Colouring best;
int lowerBound = 1;

// Takes a legal colouring of the whole graph, and saves it if it is the best so far.
void record(const Colouring& col) {
  int k = colours(col), before = best.empty() ? INT_MAX : colours(best);
  if (k <= before) best = col;
  if (k < before) {
    vector<string> classes(k);
    for (int v = 0; v < graph.n; v++) classes[col[v]] += to_string(v) + " ";
    string text;
    for (string& line : classes) if (!line.empty()) line.back() = '\n', text += line;
    save(text);
  }
  if (k <= lowerBound) puts("OPTIMAL"), exit(0);
}

// Brelaz's DSATUR: colours next the vertex that sees the most colours.
Colouring dsatur(const Graph& g) {
  Colouring col(g.n, -1);
  vector<vector<char>> sees;
  vector<int> priority;
  for (auto& list : g.adj) priority.push_back(list.size());
  for (int step = 0; step < g.n; step++) {
    int v = max_element(priority.begin(), priority.end()) - priority.begin();
    size_t c = 0;
    while (c < sees.size() && sees[c][v]) c++;
    if (c == sees.size()) sees.emplace_back(g.n);
    col[v] = c, priority[v] = INT_MIN;
    for (int u : g.adj[v])
      if (col[u] < 0) priority[u] += sees[c][u] ? -1 : g.n, sees[c][u] = 1;
  }
  return col;
}

// Reads the graph, records DSATUR's answer and the start, and bounds by greedy cliques.
void setUp(int argc, char** argv) {
  begin(argc, argv);
  ifstream in(dataFile(".col"));
  for (string line; getline(in, line);) {
    char* p = line.data();
    auto number = [&] {
      int x = 0;
      while (*p && (*p < '0' || *p > '9')) p++;
      while (*p >= '0' && *p <= '9') x = x * 10 + *p++ - '0';
      return x;
    };
    if (*p == 'p') graph = Graph(number());
    else if (*p == 'e') { int u = number(); graph.link(u - 1, number() - 1); }
  }
  Colouring col = dsatur(graph);
  lowerBound = min(colours(col), 3);  // DSATUR is exact on bipartite graphs
  if (options.count("--start")) {
    Colouring start(graph.n, -1);
    int k = 0;
    for (string& line : lines(options["--start"])) {
      vector<int> members = numbers(line);
      for (int v : members) start[v] = k;
      k += !members.empty();
    }
    if (k <= colours(col) && !count(start.begin(), start.end(), -1)) col = start;
  }
  record(col);
  double deadline = min(seconds, now() + 0.01 * seconds);
  for (int first = 0; first < graph.n && now() < deadline; first++) {
    int size = 1;
    for (vector<int> open = graph.adj[first]; !open.empty(); size++) {
      int v = open[0];
      for (int u : open) if (graph.adj[u].size() > graph.adj[v].size()) v = u;
      auto apart = [&](int u) { return !graph.row(v)[u]; };
      open.erase(remove_if(open.begin(), open.end(), apart), open.end());
    }
    lowerBound = max(lowerBound, size);
  }
  record(best);
}

// Uncolours the smallest classes until only k are left.
Colouring shrink(Colouring col, int k) {
  for (int have = colours(col); have > k; have--) {
    vector<int> size(have);
    for (int c : col) if (c >= 0) size[c]++;
    int gone = min_element(size.begin(), size.end()) - size.begin();
    for (int& c : col) c = c == gone ? -1 : c == have - 1 ? gone : c;
  }
  return col;
}

// Gives the uncoloured vertices, in random order, their least conflicting of k colours.
Colouring complete(const Graph& g, Colouring col, int k) {
  vector<int> open;
  for (int v = 0; v < g.n; v++) if (col[v] < 0) open.push_back(v);
  shuffle(open.begin(), open.end(), rng);
  for (int v : open) {
    vector<int> clashes(k + 1);
    for (int u : g.adj[v]) clashes[col[u] + 1]++;
    col[v] = min_element(clashes.begin() + 1, clashes.end()) - clashes.begin() - 1;
  }
  return col;
}

// TabuCol (Hertz and de Werra; Galinier and Hao's tenure). Leaves the last of its best
// colourings in `result` and returns its conflicts. Neighbour counts are stored by colour, for
// vector updates, and those of conflicting vertices also by vertex, for vector move selection.
int tabuCol(const Graph& g, Colouring& result, int k, long moves, double tenure, double deadline) {
  const int width = (k + 15) & ~15, NEVER = 30000, EPOCH = 16384;
  static vector<short> byColour, byVertex, until;
  byColour.assign(k * g.stride, 0), byVertex.assign(g.n * width, NEVER);
  until.assign(g.n * width, 0);
  Colouring col = result;
  vector<uint64_t> members(k * g.words);
  vector<int> bad, place(g.n, -1), ties(g.n + width);
  auto flip = [&](int v, int c) { members[c * g.words + v / 64] ^= 1ULL << v % 64; };
  auto refresh = [&](int v) {  // keeps the list of conflicting vertices
    bool clashes = byColour[col[v] * g.stride + v];
    if (clashes && place[v] < 0) {
      place[v] = bad.size(), bad.push_back(v);
      for (int c = 0; c < k; c++) byVertex[v * width + c] = byColour[c * g.stride + v];
    } else if (!clashes && place[v] >= 0) {
      bad[place[v]] = bad.back(), place[bad.back()] = place[v];
      bad.pop_back(), place[v] = -1;
    }
  };
  for (int v = 0; v < g.n; v++)
    g.spread(&byColour[col[v] * g.stride], v, 1), flip(v, col[v]);
  int conflicts = 0;
  for (int v = 0; v < g.n; v++)
    conflicts += byColour[col[v] * g.stride + v], until[v * width + col[v]] = NEVER, refresh(v);
  int fewest = conflicts /= 2;
  for (int tick = 0, work = 0; conflicts && moves--; tick++) {
    if ((work += bad.size() + 16) > 20000) {
      if (now() >= deadline) break;
      work = 0;
    }
    if (tick == EPOCH) {  // keeps the times within 16 bits
      for (short& t : until) t = t == NEVER ? t : max(t - EPOCH, 0);
      tick = 0;
    }
    // The clashes of v in 16 colours; 65535 where tabu, unless the move would set a record.
    auto costs = [&](int v, int own, int c) {
      __m256i count = load(&byVertex[v * width + c]);
      __m256i tabu = _mm256_cmpgt_epi16(load(&until[v * width + c]), _mm256_set1_epi16(tick));
      __m256i limit = _mm256_set1_epi16(max(own + fewest - conflicts - 1, -1));
      return count | (tabu & _mm256_cmpgt_epi16(count, limit));
    };
    int delta = NEVER / 2, tied = 0;
    for (int v : bad) {
      int own = byVertex[v * width + col[v]];
      __m256i low = costs(v, own, 0);
      for (int c = 16; c < width; c += 16) low = _mm256_min_epu16(low, costs(v, own, c));
      __m128i half = _mm_min_epu16(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
      int change = _mm_extract_epi16(_mm_minpos_epu16(half), 0) - own;
      tied = change < delta ? 0 : tied, delta = min(delta, change);
      ties[tied] = v, tied += change == delta;
    }
    if (!tied) continue;
    int v = ties[below(tied)], from = col[v], own = byVertex[v * width + from];
    tied = 0;
    for (int c = 0; c < width; c += 16) {
      __m256i equal = _mm256_cmpeq_epi16(costs(v, own, c), _mm256_set1_epi16(own + delta));
      for (unsigned m = _mm256_movemask_epi8(equal) & 0x55555555; m; m &= m - 1)
        ties[tied++] = c + __builtin_ctz(m) / 2;
    }
    int to = ties[below(tied)];
    const int8_t* edge = g.row(v);
    for (int u : bad) byVertex[u * width + from] += edge[u], byVertex[u * width + to] -= edge[u];
    g.spread(&byColour[from * g.stride], v, -1), g.spread(&byColour[to * g.stride], v, 1);
    col[v] = to, flip(v, from), flip(v, to), refresh(v);
    for (int w = 0; w < g.words; w++) {
      uint64_t m = members[from * g.words + w] | members[to * g.words + w];
      for (m &= g.bits[v * g.words + w]; m; m &= m - 1) refresh(w * 64 + __builtin_ctzll(m));
    }
    until[v * width + from] = tick + 1 + below(10) + min(int(tenure * bad.size()), 10000);
    until[v * width + to] = NEVER;
    if ((conflicts += delta) <= fewest) fewest = conflicts, result = col;
  }
  return fewest;
}

// Greedy partition crossover (GPX): the parents take turns to give their largest class.
Colouring crossover(const Colouring& a, const Colouring& b, int k) {
  vector<vector<int>> members(2 * k);
  vector<int> size(2 * k);
  for (size_t v = 0; v < a.size(); v++)
    for (int c : {a[v], k + b[v]}) members[c].push_back(v), size[c]++;
  Colouring child(a.size(), -1);
  for (int c = 0; c < k; c++) {
    auto first = size.begin() + c % 2 * k, cut = first + below(k);  // the cut breaks ties
    auto pick = max_element(cut, first + k), other = max_element(first, cut + 1);
    for (int v : members[(*other > *pick ? other : pick) - size.begin()])
      if (child[v] < 0) child[v] = c, size[a[v]]--, size[k + b[v]]--;
  }
  for (int& c : child) if (c < 0) c = below(k);
  return child;
}

// Whether two colourings are nearly the same partition.
bool alike(const Colouring& a, const Colouring& b, int k) {
  vector<int> shared(k * k), most(k);
  for (size_t v = 0; v < a.size(); v++) most[a[v]] = max(most[a[v]], ++shared[a[v] * k + b[v]]);
  return accumulate(most.begin(), most.end(), 0) > 0.99 * a.size();
}

// HEAD (Moalic and Gondran): takes colours from a legal colouring, one by one, until the
// deadline. The population is carried from each k to the next.
Colouring duet(const Graph& g, Colouring legal, int cycle, double tenure, double deadline) {
  double depth = option("depth") * g.n * pow(max(deadline - now(), 0.02), 0.4);
  Colouring parent[2], elite[2], none(g.n, -1);  // the elites of this cycle and of the last
  parent[1] = elite[0] = elite[1] = none;
  for (int k; (k = colours(legal) - 1) >= 2 && now() < deadline;) {
    auto improve = [&](Colouring& col) { return tabuCol(g, col, k, depth, tenure, deadline); };
    parent[0] = complete(g, shrink(legal, k), k);
    int cost = improve(parent[0]), eliteCost = INT_MAX, fewest = INT_MAX, stalled = 0;
    for (int generation = 1; cost; generation++) {
      if (now() >= deadline) return legal;
      if (generation == 1)
        for (auto* col : {&parent[1], &elite[1]}) *col = complete(g, shrink(*col, k), k);
      Colouring child[2] = {crossover(parent[0], parent[1], k), crossover(parent[1], parent[0], k)};
      for (int i = 0; i < 2 && cost; i++) {
        cost = improve(parent[i] = child[i]);
        if (cost < eliteCost) eliteCost = cost, elite[0] = parent[i];
        if (cost < fewest) fewest = cost, stalled = 0;
        if (!cost) swap(parent[0], parent[i]);
      }
      if (!cost) break;
      if (generation % cycle == 0) parent[0] = elite[1], elite[1] = elite[0], eliteCost = INT_MAX;
      if (++stalled > 1500 || alike(parent[0], parent[1], k)) {  // begin again, and go deeper
        for (auto* col : {&parent[0], &parent[1], &elite[1]}) *col = complete(g, none, k);
        depth = min(depth * 1.3, 500.0 * g.n), eliteCost = fewest = INT_MAX;
      }
    }
    legal = parent[0];
    if (&g == &graph) record(legal);
  }
  return legal;
}
