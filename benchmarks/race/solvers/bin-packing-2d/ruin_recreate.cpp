// Goal-driven ruin and recreate (Gardeyn and Wauters, 2022), freed from guillotine cuts by
// maximal spaces (Lai and Chan, 1997). With one bin fewer than the best, it anneals the weight
// of the items left out, and rewards gathering the free area in few bins.
// PARAM temperature 0.004 0.0003 0.05 log
// PARAM power 1.2 1.0 2.0
// PARAM gather 0.15 0.01 1.0 log
// PARAM growth 0.03 0.002 0.5 log
// PARAM ruined 3 2 6
// USES_START
#include "packing.h"

// Takes out of a bin all of a few items, or those nearest to a random point.
void ruin(Bin& bin, vector<int>& loose) {
  static vector<Rect> items;
  items = bin.items, bin.clear();
  int count = items.size(), x = below(W), y = below(H);
  if (count == 0) return;
  int taken = below(count + 3) < 3 ? count : 1 + below(min(count, 12));
  if (taken < count)
    sortDescending(items, [&](const Rect& r) {
      return -max({r.x - x, x - r.x - r.w, r.y - y, y - r.y - r.h});
    });
  for (int k = 0; k < count; k++) k < taken ? loose.push_back(items[k].item) : bin.put(items[k]);
}

int main(int argc, char** argv) {
  setUp(argc, argv);
  const double hottest = option("temperature"), gather = option("gather");
  const double growth = option("growth");
  const int ruined = option("ruined"), cycle = 100000;
  Goal goal(option("power"));
  Packing &bins = goal.bins, backup(bins.size());
  vector<int> touched, loose, leftOut;
  vector<double> priority(n);
  auto touch = [&](int b) {  // Backs a bin up before its first change.
    if (count(touched.begin(), touched.end(), b)) return false;
    backup[touched.size()] = bins[b], touched.push_back(b);
    return true;
  };
  for (long step = 1; step % 32 || timeLeft(); step++) {
    if (step % 400 == 0) goal.reweigh(growth, 0.01);
    int m = bins.size();
    // Cool in cycles, on a scale that follows the size of the items.
    double temperature = hottest * 4 * m / n * pow(0.1, 1.0 * (step % cycle) / cycle);
    double allowed = -temperature * log(1 - uniform());
    for (int i : goal.pool) allowed += goal.weight[i];

    touched.clear(), leftOut.clear(), loose = goal.pool;
    for (int k = below(8) ? 2 + below(ruined - 1) : 1; k--;) {
      int b = below(m), rival = below(m);
      if (k == 0 && bins[rival].used < bins[b].used) b = rival;
      if (touch(b)) ruin(bins[b], loose);
    }

    // Reinsert by best fit, in a noisy order of weight or of length.
    double noise = 2 * uniform() * uniform();
    bool byLength = below(4) == 0;
    for (int i : loose) {
      double key = byLength ? max(shapes[i][0].w, shapes[i][0].h) : sqrt(goal.weight[i]);
      priority[i] = key * (1 + noise * uniform());
    }
    if (below(4) == 0) priority[goal.pool[below(goal.pool.size())]] = 1e30;
    sortDescending(loose, [&](int i) { return priority[i]; });
    FitRule rule = FitRule::draw();
    bool hopeless = false;
    for (int i : loose) {
      Spot spot;
      int chosen = -1;
      for (int b = 0; b < m; b++)
        if (bins[b].offers(i, rule, spot)) chosen = b;
      if (chosen >= 0) touch(chosen), bins[chosen].place(i, spot);
      else leftOut.push_back(i), allowed -= goal.weight[i];
      if ((hopeless = allowed < -0.3 * gather)) break;
    }

    for (size_t k = 0; k < touched.size(); k++)
      allowed += gather * (pow(bins[touched[k]].used, 2) - pow(backup[k].used, 2));
    if (!hopeless && (allowed >= 0 || leftOut.empty())) goal.pool = leftOut, goal.checkReached();
    else for (size_t k = 0; k < touched.size(); k++) swap(bins[touched[k]], backup[k]);
  }
}
