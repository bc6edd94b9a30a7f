// Shared by the glass cutting solvers: the data, the answer files, and the branching scheme of
// Libralesso and Fontan (2020), which adds one third-level piece at a time in production order.
// A "strip" is a node of depth 1, a "row" one of depth 2, and a "block" one of depth 3.
#include "../common.h"
#include <array>
#include <deque>

constexpr int W = 6000, H = 3210, PLATES = 100, MIN_CUT = 100, MAX_STRIP = 3500, MIN_WASTE = 20;
constexpr int WORDS = 12, NO_BOUND = PLATES * W + 1;  // the challenge has at most 700 items
struct Item { int w, h, stack, rank, area; };
struct Defect { int x, y, right, top; };
vector<Item> items;
vector<Defect> defects[PLATES];
vector<int> allItems;  // in an order that respects the stacks
int narrow;            // few items fit in a gap narrower than this

// A block just placed, and the staircase front that it leaves.
struct Step {
  short plate = 0, x0 = 0, x1 = 0, y0 = 0, y1 = 0;  // the open strip and the open row
  short x3 = 0, xMax = 0, yMax = 0;                 // the block's right edge; limits of x1, y1
  short a = -1, b = -1, w = 0, h = 0;               // item a is w by h; b, if any, lies on top
  bool tightX = false, tightY = false;              // something ends exactly at x1, at y1
  bool lifted = false;                              // a lies at the top of the row, over waste
  int end() const { return plate * W + x1; }
  int reach(int y) const { return y < y0 ? x1 : y < y1 ? x3 : x0; }
  bool sameStrip(const Step& o) const { return plate == o.plate && x0 == o.x0; }
};
using Plan = vector<Step>;
Plan best;
double now() { return double(clock()) / CLOCKS_PER_SEC; }
bool running() { return best.empty() || timeLeft(); }
int bestEnd() { return best.empty() ? NO_BOUND : best.back().end(); }

// The indices at which a plan's strips begin, and then its size.
vector<int> stripStarts(const Plan& plan) {
  vector<int> starts;
  for (size_t i = 0; i <= plan.size(); i++)
    if (!i || i == plan.size() || !plan[i].sameStrip(plan[i - 1])) starts.push_back(i);
  return starts;
}

// Writes the cutting trees, depth first. A strip or a row has the size that its last step gives.
void write(const Plan& plan) {
  string text = "PLATE_ID;NODE_ID;X;Y;WIDTH;HEIGHT;TYPE;CUT;PARENT\n";
  int id = 0, plate = 0, i = 0, n = plan.size();
  auto node = [&](int x, int y, int right, int top, int type, int cut, int parent) {
    if (x == right || y == top) return -1;
    for (int v : {plate, id, x, y, right - x, top - y, type, cut}) text += to_string(v) + ';';
    text += cut ? to_string(parent) + '\n' : "\n";
    return id++;
  };
  for (; i < n; plate++) {
    int root = node(0, 0, W, H, -2, 0, 0), x1 = 0;
    while (i < n && plan[i].plate == plate) {
      int last = i, x0 = plan[i].x0, y1 = 0;
      while (last + 1 < n && plan[last + 1].sameStrip(plan[i])) last++;
      node(x1, 0, x0, H, -1, 1, root);
      int strip = node(x0, 0, x1 = plan[last].x1, H, -2, 1, root);
      while (i <= last) {
        int rowLast = i, y0 = plan[i].y0, x = x0;
        while (rowLast < last && plan[rowLast + 1].y0 == y0) rowLast++;
        node(x0, y1, x1, y0, -1, 2, strip);
        int row = node(x0, y0, x1, y1 = plan[rowLast].y1, -2, 2, strip);
        for (; i <= rowLast; x = plan[i++].x3) {
          const Step& s = plan[i];
          int left = s.x3 - s.w, cut = s.lifted ? y1 - s.h : y0 + s.h;
          node(x, y0, left, y1, -1, 3, row);
          int block = node(left, y0, s.x3, y1, cut == y1 ? s.a : -2, 3, row);
          if (cut == y1) continue;
          node(left, y0, s.x3, cut, s.lifted ? -1 : s.a, 4, block);
          node(left, cut, s.x3, y1, s.lifted ? s.a : s.b, 4, block);
        }
        node(x, y0, x1, y1, -1, 3, row);
      }
      node(x0, y1, x1, H, -1, 2, strip);
    }
    node(x1, 0, W, H, i == n ? -3 : -1, 1, root);
  }
  save(text);
}

// Keeps a whole plan that is no worse than the best, and saves it if it is better.
void offer(const Plan& plan) {
  if (plan.empty() || plan.back().end() > bestEnd()) return;
  if (plan.back().end() < bestEnd()) write(plan);
  best = plan;
}

// Reads the instance, and the start, which is laid out as write() does it.
void load(int argc, char** argv) {
  begin(argc, argv);
  for (auto& line : lines(dataFile("batch"), ";"))
    if (auto v = numbers(line); v.size() >= 5) {
      items.resize(max<int>(items.size(), v[0] + 1)), allItems.push_back(v[0]);
      items[v[0]] = {v[1], v[2], v[3], v[4], v[1] * v[2]};
    }
  for (auto& line : lines(dataFile("defects"), ";"))
    if (auto v = numbers(line); v.size() >= 6 && v[1] < PLATES)
      defects[v[1]].push_back({v[2], v[3], v[2] + v[4], v[3] + v[5]});
  sort(allItems.begin(), allItems.end(), [](int a, int b) {
    return items[a].rank < items[b].rank;
  });
  vector<int> sides;
  for (auto& item : items) sides.push_back(min(item.w, item.h));
  sort(sides.begin(), sides.end());
  narrow = sides[sides.size() / 8];
  if (!options.count("--start")) return;
  Plan plan;
  Step s;
  for (auto& line : lines(options["--start"], ";")) {
    auto v = numbers(line);
    if (v.size() < 8) continue;
    if (v[7] == 1) s.plate = v[0], s.x0 = v[2], s.x1 = v[2] + v[4];
    if (v[7] == 2) s.y0 = v[3], s.y1 = v[3] + v[5];
    if (v[7] == 3) s.x3 = v[2] + v[4], s.w = v[4], s.a = -1;
    if (v[6] < 0) continue;
    if (s.a >= 0) plan.back().b = v[6];
    else s.a = v[6], s.h = v[5], s.lifted = v[3] > s.y0, plan.push_back(s);
  }
  offer(plan);
}

// ---- Geometry ----

struct Block { int a, b, w, h, lowerH, area; double value; };  // one item, or two of one width

const Defect* hit(int plate, int x, int y, int w, int h) {
  for (auto& d : defects[plate])
    if (d.x < x + w && d.right > x && d.y < y + h && d.top > y) return &d;
  return nullptr;
}

// Moves a cut out to `to`, or further if that would leave too thin a waste.
void push(short& cut, bool& tight, int to) {
  cut = max(to, tight ? cut + MIN_WASTE : 0), tight = false;
}

// Moves a cut so that it encloses a piece that ends at `end`.
void cover(short& cut, bool& tight, int end) {
  if (end == cut || end >= cut + (tight ? MIN_WASTE : 1)) cut = end, tight = true;
  else if (end > cut - MIN_WASTE) push(cut, tight, end + MIN_WASTE);
}

Step openStrip(int plate, int x) {
  Step s;
  s.plate = plate, s.x0 = s.x1 = s.x3 = x, s.xMax = min(W, x + MAX_STRIP), s.yMax = H;
  return s;
}

Step openRow(Step s, int y) {
  s.y0 = s.y1 = y, s.x3 = s.x0, s.yMax = H, s.tightY = false;
  for (auto& d : defects[s.plate])
    if (d.y < y && y < d.top && d.right > s.x0) s.xMax = min<int>(s.xMax, d.x);
  return s;
}

// Puts a block on sound glass at x, y and moves the open cuts to legal places, if there are any.
bool place(Step& s, const Block& k, int x, int y) {
  s.a = k.a, s.b = k.b, s.w = k.w, s.h = k.lowerH, s.x3 = x + k.w, s.lifted = y > s.y0;
  if (s.lifted || k.b >= 0) s.yMax = min<int>(s.yMax, y + k.h);  // the row can grow no more
  for (auto& d : defects[s.plate])
    if (d.top > s.y0 && ((d.x < x && x < d.right) || (d.x < s.x3 && s.x3 < d.right)))
      s.yMax = min<int>(s.yMax, d.y);
  cover(s.x1, s.tightX, s.x3), cover(s.y1, s.tightY, y + k.h);
  if (s.x1 < s.x0 + MIN_CUT) push(s.x1, s.tightX, s.x0 + MIN_CUT);
  if (s.y1 < s.y0 + MIN_CUT) push(s.y1, s.tightY, s.y0 + MIN_CUT);
  while (auto d = hit(s.plate, s.x1, 0, 0, H)) push(s.x1, s.tightX, d->right);
  if (s.x1 < W && s.x1 > W - MIN_WASTE) push(s.x1, s.tightX, W);
  while (auto d = hit(s.plate, s.x0, s.y1, s.x1 - s.x0, 0)) push(s.y1, s.tightY, d->top);
  if (s.y1 < H && s.y1 > H - MIN_WASTE) push(s.y1, s.tightY, H);
  return s.x1 <= s.xMax && s.y1 <= s.yMax;
}

// Calls emit with each way to add the block at the front's corner, or past a defect there.
template <class Emit> void fit(const Step& at, const Block& k, Emit emit) {
  auto attempt = [&](Step s, int x, int y) { if (place(s, k, x, y)) emit(s); };
  auto blocked = [&](int x, int y) { return hit(at.plate, x, y, k.w, k.h); };
  if (!blocked(at.x3, at.y0)) return attempt(at, at.x3, at.y0);
  int x = at.x3 + MIN_WASTE, y = max(at.y0 + MIN_WASTE, at.y1 - k.h);
  while (auto d = blocked(x, at.y0)) x = d->right;
  while (auto d = blocked(at.x3, y)) y = d->top;
  attempt(at, x, at.y0);
  if (k.b < 0) attempt(at, at.x3, y);
  if (at.x3 > at.x0) return;
  attempt(openRow(at, y), at.x0, y);
  if (at.y0 == 0 && !hit(at.plate, x, 0, 0, H)) attempt(openStrip(at.plate, x), x, 0);
}

// The glass behind a front.
double used(int plate, int x0, int x1, int x3, int y0, int y1) {
  return double(plate * W + x0) * H + (x1 - x0) * y0 + (x3 - x0) * (y1 - y0);
}

// The same, plus the gaps that are probably too narrow to be filled.
double committed(const Step& s) {
  int gap = s.x1 - s.x3, lost = 0;
  if (gap < narrow) lost += min(gap * (s.y1 - s.y0), (narrow - gap) * s.y0);
  if (H - s.y1 < narrow) lost += (H - s.y1) * (s.x1 - s.x0);
  if (W - s.x1 < narrow) lost += (W - s.x1) * H;
  return used(s.plate, s.x0, s.x1, s.x3, s.y0, s.y1) + lost;
}

bool dominates(const Step& a, const Step& b) {
  if (a.plate != b.plate) return a.plate < b.plate;
  for (int y : {short(0), a.y0, a.y1, b.y0, b.y1})
    if (y < H && a.reach(y) > b.reach(y)) return false;
  return true;
}

// ---- Search ----

struct Node {
  Step step;                       // step.a < 0 marks a closed front, with no block of its own
  int parent = -1, count = 0;      // the previous step in the trail; the items placed
  double key = 0, value = 0, area = 0;
  uint64_t hash = 0;               // of the items placed
  array<uint64_t, WORDS> ready{};  // the items on top of their stacks
  bool has(int i) const { return ready[i >> 6] >> (i & 63) & 1; }
  void flip(int i) { ready[i >> 6] ^= 1ull << (i & 63); }
};

// The undominated nodes with the lowest keys.
struct Pool {
  vector<Node> nodes;
  double limit = 1e30;  // a key that is too high to get in
  void clear() { nodes.clear(), limit = 1e30; }
  void add(const Node& node, int width) {
    nodes.push_back(node);
    if (int(nodes.size()) > 2 * width + 2) trim(width);
  }
  void trim(int width) {
    static vector<pair<double, int>> order;
    static vector<int> head, link;
    static vector<Node> kept;
    order.clear(), link.clear(), kept.clear();
    for (auto& node : nodes) order.emplace_back(node.key, order.size());
    sort(order.begin(), order.end());
    head.assign(4 << __lg(nodes.size() + 1), -1);
    for (auto [key, i] : order) {
      const Node& node = nodes[i];
      int& first = head[node.hash & (head.size() - 1)];
      bool beaten = false;
      for (int j = first, tries = 100; j >= 0 && tries-- && !beaten; j = link[j])
        beaten = kept[j].hash == node.hash && dominates(kept[j].step, node.step);
      if (beaten) continue;
      link.push_back(first), first = kept.size(), kept.push_back(node);
      if (int(kept.size()) == width) { limit = key; break; }
    }
    nodes.swap(kept);
  }
};

// Narrows a beam on its way, if it would not otherwise finish in time.
struct Pace {
  double start = now(), work = 0, done = 0;
  int width, wanted;
  explicit Pace(int w) : width(w), wanted(w) {}
  void update(double progress) {
    if (progress <= done || wanted < 16) return;
    work += width * (progress - done), done = progress;
    if (done < 0.1) return;
    double t = now(), affordable = (0.98 * seconds - t) * work / (t - start + 1e-9) / (1 - done);
    width = clamp<double>(affordable, 1, wanted);
  }
};

long long expansions = 0;

// The problem of packing again the items of steps [from, to) of the best plan (all the items, if
// there is no plan yet) behind its first `from` steps, so as to end before `bound`.
struct Search {
  vector<int> list, next, kind;  // kind: the same for items whose stacks are alike from there on
  vector<long long> seen;
  vector<uint64_t> code;
  vector<double> price;
  vector<vector<int>> withSide;
  vector<Block> blocks;
  deque<pair<Step, int>> trail;
  Node root;
  Plan found;  // the steps before `from`, then the best packing found; or nothing
  int from, bound, size, maxWidth;
  double totalArea = 0;

  Search(int from, int to, int bound)
      : next(items.size()), kind(next), seen(items.size(), -1), price(items.size()),
        withSide(W + 1), from(from), bound(bound) {
    if (best.empty()) list = allItems;
    for (int i = from; i < to; i++)
      for (int item : {best[i].a, best[i].b}) if (item >= 0) list.push_back(item);
    size = list.size(), maxWidth = min(200000, 25000000 / size);
    map<int, int> top;
    map<array<int, 3>, int> kinds;
    for (int j = size; j--;) {
      int i = list[j], w = items[i].w, h = items[i].h;
      next[i] = top.count(items[i].stack) ? top[items[i].stack] : -1, top[items[i].stack] = i;
      array<int, 3> look{min(w, h), max(w, h), next[i] < 0 ? -1 : kind[next[i]]};
      kind[i] = kinds.emplace(look, kinds.size()).first->second;
      totalArea += items[i].area, code.push_back(rng());
      withSide[w].push_back(i);
      if (w != h) withSide[h].push_back(i);
    }
    for (auto& same : withSide)
      if (same.size() > 2)
        sort(same.begin(), same.end(), [&](int a, int b) { return kind[a] < kind[b]; });
    for (auto [stack, i] : top) root.flip(i);
    if (from) root.step = closed(best[from - 1]);
  }

  static Step closed(const Step& last) {
    Step s = openStrip(last.plate, last.x1);
    s.xMax = 0;
    return s;
  }

  // The guide. An item is worth its area, plus a bonus for being large and one for holding up a
  // long stack, so that easy items and a choice of stacks are left for the end. The options'
  // values are scaled by random factors of up to exp(jitter).
  void setPrices(double jitter) {
    auto shake = [&](double by) { return exp(by * (2 * uniform() - 1)); };
    double bonus = option("bonus") * shake(jitter), power = option("power") * shake(jitter / 4);
    double balance = option("balance") * shake(jitter), mean = totalArea / size, sum = 0;
    vector<int> behind(items.size());
    for (int j = size; j--;) {
      int i = list[j];
      behind[i] = next[i] < 0 ? 0 : behind[next[i]] + 1, sum += pow(items[i].area, power);
    }
    int longest = *max_element(behind.begin(), behind.end()) + 1;
    for (int i : list)
      price[i] = items[i].area + bonus * totalArea * pow(items[i].area, power) / sum +
                 balance * mean * behind[i] / longest;
  }

  // Lists the blocks that can be made next, without repeating equivalent ones.
  void listBlocks(const Node& node) {
    blocks.clear();
    for (int word = 0; word * 64 < int(items.size()); word++)
      for (uint64_t bits = node.ready[word]; bits; bits &= bits - 1) {
        int a = word * 64 + __builtin_ctzll(bits), w = items[a].w, h = items[a].h;
        if (seen[kind[a]] == expansions) continue;
        seen[kind[a]] = expansions;
        for (int turns = w == h ? 1 : 2; turns--; swap(w, h)) {
          blocks.push_back({a, -1, w, h, h, w * h, price[a]});
          int lastKind = -1;
          for (int b : withSide[w]) {
            if (b != next[a] && (!node.has(b) || b == a || kind[b] < kind[a])) continue;
            int both = h + items[b].w + items[b].h - w;
            if (kind[b] != lastKind && both <= H)
              blocks.push_back({a, b, w, both, h, w * both, price[a] + price[b]});
            lastKind = kind[b];
          }
        }
      }
  }

  void finish(const Step& last, int parent) {
    found = {last}, bound = last.end();
    for (; parent >= 0; parent = trail[parent].second) found.push_back(trail[parent].first);
    reverse(found.begin(), found.end());
    found.insert(found.begin(), best.begin(), best.begin() + from);
  }

  // Sends the children with one more item to `one`, and those with two more to `two`. They stay
  // in the open strip unless mayClose. Returns the node's place in the trail.
  int expand(const Node& node, Pool& one, Pool& two, int width, bool mayClose) {
    expansions++;
    const Step& s = node.step;
    int id = node.parent;
    if (s.a >= 0) id = trail.size(), trail.emplace_back(s, node.parent);
    listBlocks(node);
    bool dead = true;
    auto branch = [&](const Step& at) {
      double room = double(bound - 1) * H - (totalArea - node.area);
      if (used(at.plate, at.x0, at.x1, at.x3, at.y0, at.y1) > room) return void(dead = false);
      for (const Block& k : blocks) {
        int x = at.x3 + k.w, y = at.y0 + k.h, count = node.count + 1 + (k.b >= 0);
        if (x > at.xMax || y > at.yMax || (k.b >= 0 && y < at.y1)) continue;
        Pool& pool = k.b < 0 ? one : two;
        double value = node.value + k.value;
        double least = used(at.plate, at.x0, max<int>(at.x1, x), x, at.y0, max<int>(at.y1, y));
        if (least - k.area > room || (least - value >= pool.limit && count < size)) {
          dead = false;
          continue;
        }
        fit(at, k, [&](const Step& step) {
          dead = false;
          if (step.end() >= bound) return;
          if (count == size) return finish(step, id);
          double key = committed(step) - value;
          if (key >= pool.limit) return;
          Node child{step, id, count, key, value, node.area + k.area, node.hash, node.ready};
          for (int i : {k.a, k.b}) {
            if (i < 0) break;
            child.flip(i), child.hash += code[kind[i]];
            if (next[i] >= 0) child.flip(next[i]);
          }
          pool.add(child, width);
        });
      }
    };
    if (s.a >= 0) branch(s), branch(openRow(s, s.y1));
    if (!mayClose) return id;
    branch(openStrip(s.plate, s.x1));
    // The next plate is of use only when this one is well filled, or when nothing else fits.
    if (s.x1 > W - MAX_STRIP) dead = true;
    for (int plate = s.plate + 1; dead && plate < PLATES; plate++) branch(openStrip(plate, 0));
    return id;
  }

  // Beam search, in which nodes compete with those that hold as many items.
  void beam(int width) {
    Pool pools[3];
    Pace pace(clamp(width, 1, maxWidth));
    pools[0].nodes = {root};
    for (int level = 0; level < size; level++) {
      Pool& pool = pools[level % 3];
      pace.update(double(level) / size), pool.trim(pace.width);
      for (const Node& node : pool.nodes) {
        if (expansions % 64 == 0 && !running()) return;
        expand(node, pools[(level + 1) % 3], pools[(level + 2) % 3], pace.width, true);
      }
      pool.clear();
    }
  }
};

// One beam search over the best plan from step `from` on, which it replaces if it can.
void beamFrom(int from, int width, double jitter) {
  Search search(from, best.size(), bestEnd());
  search.setPrices(jitter), search.beam(width), offer(search.found);
}

// The width after a pass that began at time `start`: larger, but all the time left if it is short.
double nextWidth(double width, double growth, double start) {
  double affordable = 0.9 * (seconds - now()) / (now() - start + 1e-6);
  return clamp(width * (affordable < growth * (1 + growth) ? affordable : growth), 1.0, 2e5);
}
