// What the solvers share: the instance, bins with maximal free spaces, a bound, and the answer.
#include "../common.h"

struct Shape { int w, h; };
struct Rect { int x, y, w, h, item = -1; };  // A placed item, or a free space.
int n, W, H, minSide = 1 << 30, lowerBound = 1;
vector<vector<Shape>> shapes;  // Each item's allowed orientations.
vector<double> area;           // As a share of a bin.

// Rates a space by the gaps that an item leaves in it: the smaller gap counts most.
struct FitRule {
  double tilt = 0.2, noise = 0;
  static FitRule draw() { return {uniform() * uniform(), 4 * uniform() * uniform() * uniform()}; }
  double misfit(int a, int b) const {
    return (1 + min(a, b) + tilt * max(a, b)) * (1 + noise * uniform());
  }
};
struct Spot { double misfit = 1e30; Rect space{}; Shape shape{}; };

struct Bin {
  vector<Rect> items, spaces{{0, 0, W, H}};
  double used = 0;
  void clear() { items.clear(), spaces.assign(1, {0, 0, W, H}), used = 0; }

  // Adds a placed item, and splits the maximal spaces that it cuts.
  void put(Rect r) {
    static vector<Rect> parts;
    parts.clear(), items.push_back(r), used += area[r.item];
    auto add = [](Rect p) { if (min(p.w, p.h) >= minSide) parts.push_back(p); };
    for (int k = spaces.size(); k--;) {
      Rect s = spaces[k];
      if (r.x >= s.x + s.w || s.x >= r.x + r.w || r.y >= s.y + s.h || s.y >= r.y + r.h) continue;
      spaces[k] = spaces.back(), spaces.pop_back();
      add({s.x, s.y, r.x - s.x, s.h}), add({r.x + r.w, s.y, s.x + s.w - r.x - r.w, s.h});
      add({s.x, s.y, s.w, r.y - s.y}), add({s.x, r.y + r.h, s.w, s.y + s.h - r.y - r.h});
    }
    while (!parts.empty()) {
      Rect p = parts.back();
      parts.pop_back();
      auto holds = [&](const Rect& s) {
        return s.x <= p.x && s.y <= p.y && s.x + s.w >= p.x + p.w && s.y + s.h >= p.y + p.h;
      };
      if (none_of(parts.begin(), parts.end(), holds) &&
          none_of(spaces.begin(), spaces.end(), holds)) spaces.push_back(p);
    }
  }
  // Replaces the spot if this bin has a better one for the item.
  bool offers(int item, const FitRule& rule, Spot& spot) const {
    if (used + area[item] > 1 + 1e-9) return false;
    bool found = false;
    for (auto& s : spaces)
      for (Shape t : shapes[item])
        if (t.w <= s.w && t.h <= s.h)
          if (double m = rule.misfit(s.w - t.w, s.h - t.h); m < spot.misfit)
            spot = {m, s, t}, found = true;
    return found;
  }
  // Puts the item in the corner of its space where it touches walls and items most.
  void place(int item, const Spot& spot) {
    auto [w, h] = spot.shape;
    Rect s = spot.space, chosen{};
    int most = -1;
    for (int x : {s.x, s.x + s.w - w})
      for (int y : {s.y, s.y + s.h - h}) {
        int touch = h * ((x == 0) + (x + w == W)) + w * ((y == 0) + (y + h == H));
        for (auto& r : items) {
          int dx = min(x + w, r.x + r.w) - max(x, r.x), dy = min(y + h, r.y + r.h) - max(y, r.y);
          touch += min(dx, dy) == 0 ? dx + dy : 0;
        }
        if (touch > most) most = touch, chosen = {x, y, w, h, item};
      }
    put(chosen);
  }
  bool insert(int item, const FitRule& rule = {}) {
    Spot spot;
    return offers(item, rule, spot) && (place(item, spot), true);
  }
};
using Packing = vector<Bin>;
Packing best;

template <class T, class Key> void sortDescending(vector<T>& all, Key key) {
  sort(all.begin(), all.end(), [&](const T& a, const T& b) { return key(a) > key(b); });
}

// Saves a packing that has fewer bins than the best, and ends the run at the lower bound.
void record(Packing bins) {
  sortDescending(bins, [](const Bin& bin) { return bin.used; });
  while (bins.back().items.empty()) bins.pop_back();
  if (!best.empty() && bins.size() >= best.size()) return;
  best = bins;
  ostringstream out;
  out << "item,bin,x,y,w,h\n";
  for (size_t b = 0; b < bins.size(); b++)
    for (auto& r : bins[b].items)
      out << r.item << ',' << b << ',' << r.x << ',' << r.y << ',' << r.w << ',' << r.h << '\n';
  save(out.str());
  if ((int)best.size() <= lowerBound) puts("OPTIMAL"), exit(0);
}

// Adds the items, largest first, each to the first bin with room.
Packing firstFit(Packing bins, vector<int> items) {
  sortDescending(items, [](int i) { return area[i]; });
  for (int i : items)
    if (none_of(bins.begin(), bins.end(), [&](Bin& bin) { return bin.insert(i); }))
      bins.emplace_back().insert(i);
  return bins;
}

// One side of both orientations of every item, rescaled by dual feasible functions
// (Fekete and Schepers; Carlier, Clautiaux and Moukrim).
vector<vector<double>> rescaled(int full, int Shape::*side) {
  vector<vector<double>> all;
  for (int k = 1; k <= (full + 1) / 2; k += 1 + full / 101) {
    vector<double> cut, rounded;
    for (auto& item : shapes)
      for (int x : {item.front().*side, item.back().*side}) {
        double q = full / k;
        cut.push_back(x > full - k ? 1 : x < k ? 0 : 1.0 * x / full);
        rounded.push_back(2 * x > full ? 1 - (full - x) / k / q : 2 * x < full ? x / k / q : 0.5);
      }
    all.push_back(cut), all.push_back(rounded);
  }
  return all;
}

// Reads the instance, bounds it, and records the start and a greedy packing.
void setUp(int argc, char** argv) {
  begin(argc, argv);
  string text;
  for (auto& line : lines(dataFile("instance.json"), "[]{},:\"")) text += line + ' ';
  auto after = [&](string key) { return text.substr(text.find(key) + key.size()); };
  W = stoi(after("bin_w")), H = stoi(after("bin_h"));
  bool rotation = text.find("true") != string::npos;
  vector<int> sizes = numbers(after("items")), all;
  for (n = 0; 2 * n < (int)sizes.size(); all.push_back(n++)) {
    int w = sizes[2 * n], h = sizes[2 * n + 1];
    shapes.emplace_back(), area.push_back(1.0 * w * h / W / H), minSide = min({minSide, w, h});
    if (w <= W && h <= H) shapes[n].push_back({w, h});
    if (rotation && w != h && h <= W && w <= H) shapes[n].push_back({h, w});
  }
  auto heights = rescaled(H, &Shape::h);
  for (auto& f : rescaled(W, &Shape::w))
    for (auto& g : heights) {
      double sum = 0;
      for (int k = 0; k < 2 * n; k += 2) sum += min(f[k] * g[k], f[k + 1] * g[k + 1]);
      lowerBound = max(lowerBound, (int)ceil(sum - 1e-7));
    }
  if (options.count("--start")) {
    Packing start;
    for (auto& line : lines(options["--start"], ","))
      if (auto v = numbers(line); v.size() >= 6) {
        if (v[1] >= (int)start.size()) start.resize(v[1] + 1);
        start[v[1]].put({v[2], v[3], v[4], v[5], v[0]});
      }
    if (!start.empty()) record(start);
  }
  record(firstFit({}, all));
}

// A search for one bin fewer than the best: items that have no place wait in a pool.
struct Goal {
  Packing bins;
  vector<int> pool;
  vector<double> base, weight;  // The cost of leaving an item out: at first, and now.
  explicit Goal(double power) {
    for (double a : area) base.push_back(pow(a, power));
    aim();
  }
  void aim() {
    bins = best, weight = base;
    for (auto& r : bins.back().items) pool.push_back(r.item);
    bins.pop_back();
  }
  void checkReached() { if (pool.empty()) record(bins), aim(); }
  // Waiting items gain weight, and old gains fade.
  void reweigh(double growth, double fading) {
    for (int i = 0; i < n; i++) weight[i] += fading * (base[i] - weight[i]);
    for (int i : pool) weight[i] += 2 * uniform() * growth * base[i];
  }
};
