// Search over legal partial colourings: a vertex takes a colour and ejects its neighbours there.
// Two rules take turns: the vertex-weighting conflict optimiser (Crombez, da Fonseca, Gerard and
// Gonzalez-Lorenzo, CG:SHOP 2022), strong on geometric and structured graphs, and reactive
// PartialCol (Bloechliger and Zufferey, 2008), strong on flat ones.
// PARAM power 1.2 0.7 1.5
// PARAM noise 0.2 0.01 0.8 log
// PARAM tenure 0.6 0.2 1.5
// PARAM share 0.5 0.1 0.9
// USES_START
#include <deque>
#include "coloring.h"

// An attempt to use one colour fewer than the best answer.
struct Partial {
  int n = graph.n, stride = graph.stride, k = colours(best) - 1;
  double power = option("power"), noise = option("noise"), tenure = option("tenure");
  Colouring col = shrink(best, k);
  deque<int> open;  // the uncoloured vertices
  vector<vector<int>> members;
  vector<int> weight, ejections, cost;  // cost: the weight of a vertex's neighbours in a colour
  vector<long> until;
  long tick = 0;
  int fewest = n, low = n, high = 0, extra = 0;
  bool worn = false;  // the weights have grown too large to guide

  Partial() : members(k), weight(n, 1), ejections(n), cost(k * stride) {
    for (int v = 0; v < n; v++) col[v] < 0 ? open.push_back(v) : put(v, col[v]);
  }
  void put(int v, int c) {
    col[v] = c, members[c].push_back(v), graph.spread(&cost[c * stride], v, weight[v]);
  }
  // Colours v, and tells `ejected` of each neighbour that loses its colour.
  template <class F> void force(int v, int c, F ejected) {
    vector<int>& list = members[c];
    for (int i = list.size(); i--;) {
      int u = list[i];
      if (!graph.row(v)[u]) continue;
      list[i] = list.back(), list.pop_back(), col[u] = -1, open.push_back(u);
      graph.spread(&cost[c * stride], u, -weight[u]), ejected(u);
    }
    put(v, c);
  }

  // The oldest open vertex takes its cheapest colour; ejected vertices grow heavier.
  void weightedMove() {
    int v = open.front(), pick = 0;
    open.pop_front();
    double least = 1e18;
    for (int c = 0; c < k; c++) {
      double price = cost[c * stride + v] + 0.01;
      if (price < least && (price *= 1 + noise * uniform()) < least) least = price, pick = c;
    }
    force(v, pick, [&](int u) {
      weight[u] = 1 + pow(++ejections[u], power);
      worn |= weight[u] > 200000;
    });
  }

  // The best move that is not tabu; the tenure rises when the number of open vertices stalls.
  void tabuMove() {
    if (until.empty()) until.resize(n * k);
    int size = open.size(), least = n, tied = 0, index = below(size), pick = below(k);
    fewest = min(fewest, size), low = min(low, size), high = max(high, size);
    if (++tick % 2000 == 0)
      extra = high - low <= 2 ? min(extra + 5 + below(10), 300) : max(extra - 2, 0),
      low = n, high = 0;
    for (int i = 0; i < size; i++)
      for (int c = 0, v = open[i]; c < k; c++) {
        int price = cost[c * stride + v];
        if (price > least || (until[v * k + c] > tick && size - 1 + price >= fewest)) continue;
        if (price < least) least = price, tied = 0;
        if (!tied++ || !below(tied)) index = i, pick = c;
      }
    int v = open[index];
    open[index] = open.back(), open.pop_back();
    long release = tick + 1 + long(tenure * size) + below(10) + extra;
    force(v, pick, [&](int u) { until[u * k + pick] = release; });
  }

  // Goes on until the deadline, and says whether it has found an answer.
  bool run(bool weighted, double deadline) {
    while (!open.empty() && !worn && now() < deadline)
      for (int work = 0; work < 200000 && !open.empty();) {
        work += 100 + n / 8 + k * (weighted ? 1 : open.size());
        weighted ? weightedMove() : tabuMove();
      }
    if (open.empty()) record(col);
    return open.empty();
  }
};

int main(int argc, char** argv) {
  setUp(argc, argv);
  double share = option("share"), slice = 0.01 + 0.01 * seconds;
  // Each rule has its own attempt, which it resumes; a rule that succeeds goes again.
  Partial attempt[2];
  for (bool weighted = false; timeLeft();) {
    Partial& p = attempt[weighted];
    if (p.worn || p.k >= colours(best)) p = Partial();
    double deadline = min(seconds, now() + slice * (weighted ? share : 1 - share));
    if (!p.run(weighted, deadline)) weighted = !weighted;
  }
}
