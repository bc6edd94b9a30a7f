// Set covering by column generation (Gilmore and Gomory; for this problem Monaci and Toth,
// 2006), with local search for pricing and LP diving (Sadykov et al., 2019) for whole answers.
// It repacks ever larger groups of bins. Strong where bins hold few items that must be matched.
// PARAM rounds 30 5 200 log
// PARAM climbs 16 4 100 log
// PARAM steps 16 4 100 log
// PARAM noise 0.3 0.02 2.0 log
// USES_START
#include "packing.h"

struct Pattern { vector<Rect> items; double used; long lastBasic; };
vector<Pattern> patterns;  // The bin layouts found so far.
long now = 0;
int rounds, climbs, steps;
double noise;
void remember(const Bin& bin) { patterns.push_back({bin.items, bin.used, now}); }

// The LP that covers the given items by patterns, solved by the revised simplex method.
struct Master {
  // Column k has rows[from..to). The first m are single items, and the next m are surpluses.
  struct Column { int from, to, pattern, cost = 1, sign = 1; };
  vector<int> items, rowOf, rows, basis;
  int m, cursor = 0;
  vector<Column> columns;
  vector<double> inverse, x, dual;

  explicit Master(const vector<int>& open)
      : items(open), rowOf(n, -1), m(open.size()), inverse(m * m), dual(m, 1) {
    for (int r = 0; r < m; r++) {
      rowOf[items[r]] = r, rows.push_back(r), basis.push_back(r), inverse[r * m + r] = 1;
      columns.push_back({r, r + 1, -1}), x.push_back(1 + 1e-5 * uniform());  // Against cycling.
    }
    for (int r = 0; r < m; r++) columns.push_back({r, r + 1, -1, 0, -1});
    for (size_t p = 0; p < patterns.size(); p++) add(p);
  }
  // Adds a pattern without the items that are packed already, unless little of it remains.
  void add(int p) {
    int from = rows.size();
    double used = 0;
    for (auto& r : patterns[p].items)
      if (rowOf[r.item] >= 0) rows.push_back(rowOf[r.item]), used += area[r.item];
    if ((int)rows.size() < from + 2 || used < 0.6 * patterns[p].used) rows.resize(from);
    else columns.push_back({from, (int)rows.size(), p});
  }
  void solve() {
    vector<double> d(m);
    for (int pivots = 1; pivots < 100 * m && (pivots % 16 || timeLeft()); pivots++) {
      int in = -1, out = -1, total = columns.size();
      double reduced = -1e-7, ratio = 1e30;
      for (int r = 0; r < m; r++)
        if (dual[r] < reduced) reduced = dual[r], in = m + r;
      for (int seen = 0; seen < total && (in < 0 || seen < 600); seen++) {  // Partial pricing.
        if (++cursor >= total) cursor = 0;
        Column& c = columns[cursor];
        double sum = 0;
        for (int k = c.from; k < c.to; k++) sum += dual[rows[k]];
        if (c.cost - c.sign * sum < reduced) reduced = c.cost - c.sign * sum, in = cursor;
      }
      if (in < 0) break;
      Column c = columns[in];
      d.assign(m, 0);
      for (int k = c.from; k < c.to; k++)
        for (int j = 0; j < m; j++) d[j] += c.sign * inverse[rows[k] * m + j];
      for (int j = 0; j < m; j++)
        if (d[j] > 1e-7 && (x[j] + 1e-11) / d[j] < ratio) ratio = (x[j] + 1e-11) / d[j], out = j;
      if (out < 0) break;
      for (int j = 0; j < m; j++) x[j] = max(0.0, x[j] - ratio * d[j]);
      x[out] = ratio, basis[out] = in;
      for (int r = 0; r < m; r++) {
        double *line = &inverse[r * m], t = line[out] / d[out];
        if (abs(t) > 1e-13)
          for (int j = 0; j < m; j++) line[j] -= t * d[j];
        line[out] = t, dual[r] += reduced * t;
      }
    }
    for (int k : basis)
      if (columns[k].pattern >= 0) patterns[columns[k].pattern].lastBasic = now;
  }
  // The layout of a basic column, drawn with a bias to large LP values.
  Bin pick(double spread) {
    Column chosen = columns[0];
    double most = -1;
    for (int j = 0; j < m; j++)
      if (double v = x[j] + spread * uniform(); columns[basis[j]].cost && v > most)
        most = v, chosen = columns[basis[j]];
    Bin bin;
    if (chosen.pattern < 0) bin.insert(items[rows[chosen.from]]);
    else for (auto& r : patterns[chosen.pattern].items) if (rowOf[r.item] >= 0) bin.put(r);
    return bin;
  }
  // Climbs from basic layouts to ones whose duals sum to more than 1, and adds those.
  bool price() {
    vector<double> value(n), key(n);
    for (int i : items) value[i] = max(0.0, dual[rowOf[i]]) + 1e-4 * area[i];
    vector<vector<int>> orders(6, items);
    for (auto& order : orders) {
      double power = uniform();
      for (int i : items) key[i] = value[i] / pow(area[i], power) * (1 + 0.3 * uniform());
      sortDescending(order, [&](int i) { return key[i]; });
    }
    size_t before = patterns.size();
    vector<int> tried(n), loose;
    Bin trial;
    for (int climb = 0, stamp = 0; climb < climbs && timeLeft(); climb++) {
      Bin bin = pick(20);
      double worth = 0;
      for (int step = 0; step < steps; step++) {
        // Drop some items, keep or move the others, often force a new one in, then fill up.
        FitRule rule = FitRule::draw();
        double drop = 1.5 / (bin.items.size() + 1), move = below(2) ? 1 : drop, sum = 0;
        trial.clear(), loose.clear(), stamp++;
        for (auto& r : bin.items) {
          bool dropped = uniform() < drop;
          if (!dropped || below(2)) tried[r.item] = stamp;
          if (!dropped) uniform() < move ? loose.push_back(r.item) : trial.put(r);
        }
        if (int i = items[below(m)]; tried[i] != stamp && below(2))
          tried[i] = stamp, loose.push_back(i);
        for (int i : loose) key[i] = area[i] * (0.5 + uniform());
        sortDescending(loose, [&](int i) { return key[i]; });
        for (int i : loose) trial.insert(i, rule);
        for (int i : orders[below(orders.size())])
          if (tried[i] != stamp) trial.insert(i, rule);
        for (auto& r : trial.items) sum += value[r.item];
        if (sum >= worth) worth = sum, swap(bin, trial);
      }
      if (worth > 1.0002) remember(bin), add(patterns.size() - 1);
    }
    return patterns.size() > before;
  }
};

// Packs the open items into new bins, fixing one column of the LP at a time.
Packing dive(Packing bins, vector<int> open) {
  sortDescending(open, [](int i) { return area[i]; });
  for (int limit = rounds; !open.empty() && timeLeft(); limit = 1 + rounds / 6) {
    Master lp(open);
    lp.solve();
    for (int k = 0, misses = 0; k < limit && misses < 2 && timeLeft(); k++)
      if (lp.price()) lp.solve(), misses = 0;
      else misses++;
    Bin& bin = bins.emplace_back(lp.pick(noise));
    for (auto& r : bin.items) open.erase(find(open.begin(), open.end(), r.item));
    vector<int> rest;
    for (int i : open) if (!bin.insert(i)) rest.push_back(i);
    open = rest, remember(bin);
  }
  return firstFit(bins, open);
}

// Fewer bins first; then the free area gathered in few of them.
double cost(const Packing& bins) {
  double sum = 0;
  for (auto& bin : bins) sum += 1000 - bin.used * bin.used;
  return sum;
}

int main(int argc, char** argv) {
  setUp(argc, argv);
  rounds = option("rounds"), climbs = option("climbs"), steps = option("steps");
  noise = option("noise");
  Packing current = best;
  for (auto& bin : current) remember(bin);
  for (now = 1; timeLeft(); now++) {
    if (patterns.size() > 12000) {
      sortDescending(patterns, [](const Pattern& p) { return p.lastBasic; });
      patterns.resize(6000);
    }
    // Open the emptiest bin and random others, or now and then all.
    int m = current.size();
    int opened = now % 4 == 3 ? m : min<long>(6 * now, 2 + m / 4 + below(m / 2 + 1));
    sortDescending(current, [](const Bin& bin) { return -bin.used; });
    shuffle(current.begin() + 1, current.end(), rng);
    Packing kept;
    vector<int> open;
    for (auto& bin : current)
      if (opened-- <= 0 || open.size() > 200) kept.push_back(bin);
      else for (auto& r : bin.items) open.push_back(r.item);
    Packing next = dive(kept, open);
    if (cost(next) < cost(current) - 0.02 * log(1 - uniform())) current = next, record(next);
  }
}
