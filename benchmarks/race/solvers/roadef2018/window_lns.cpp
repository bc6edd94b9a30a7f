// Large neighbourhood search (Shaw 1998) over windows of consecutive strips, as in POPMUSIC
// (Taillard and Voss 2002). A sweep repacks each window more tightly, which hands the glass saved
// on to the next one; then tails of the plan are rebuilt under random guides. This mends what a
// single beam does worst: the last plates, where only awkward items are left.
// PARAM bonus 0.07 0.01 0.4 log
// PARAM power 1.3 0.8 2.2
// PARAM balance 0.05 0.003 0.5 log
// PARAM jitter 1.0 0.1 2.0
// PARAM window 22 8 60 log
// PARAM effort 0.03 0.003 0.2 log
// PARAM opening 0.35 0.05 0.7
// USES_START
#include "glass.h"

// The beam width at which `steps` levels take about this share of the whole time.
int widthFor(double share, int steps) {
  double speed = (expansions + 500) / (now() + 1e-3);
  return clamp(share * seconds * speed / steps, 2.0, 2e5);
}

// The first step of a strip at or after `step`, or else the plan's size.
int boundary(int step) {
  for (int start : stripStarts(best)) if (start >= step) return start;
  return best.size();
}

// Repacks steps [from, to) so that they end no later. Ties are accepted, to keep moving.
void repack(int from, int to, int width) {
  Search search(from, to, best[to - 1].end() + 1);
  search.setPrices(option("jitter")), search.beam(width);
  Plan& plan = search.found;
  if (plan.empty()) return;
  if (to < int(best.size()) && best[to].plate == plan.back().plate) {
    int gap = best[to].x0 - plan.back().x1;
    if (gap > 0 && gap < MIN_WASTE) return;
  }
  plan.insert(plan.end(), best.begin() + to, best.end());
  offer(plan);
}

void sweep() {
  int window = option("window"), width = widthFor(option("effort"), best.size());
  for (int from = 0; from < int(best.size()) && timeLeft();) {
    int length = window * (0.5 + uniform());
    repack(from, boundary(from + length), min(width, 50 * length));
    from = boundary(from + 1 + below(length / 2 + 1));
  }
}

// Rebuilds a tail, whose length is drawn on a log scale up to the whole plan.
void rebuildTail() {
  int size = best.size(), length = 10 * pow(max(1.0, size / 8.0), uniform()), from = 0;
  for (int start : stripStarts(best)) if (start <= size - length) from = start;
  double share = option("effort") * (0.2 + 1.6 * uniform()) * sqrt(2.0 * (size - from) / size);
  repack(from, size, widthFor(share, size - from));
}

int main(int argc, char** argv) {
  load(argc, argv);
  if (best.empty()) {
    for (int width = 1; best.empty(); width *= 2) beamFrom(0, width, 0);
    for (double share : {0.1, 0.9})
      beamFrom(0, widthFor(share * option("opening"), items.size()), 0.2);
  }
  while (timeLeft()) {
    sweep();
    for (int i = 0; i < 6 && timeLeft(); i++) rebuildTail();
  }
}
