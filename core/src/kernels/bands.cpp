#include "kernels/bands.hpp"

namespace stepgrad::detail::kernels {

Bands::Bands(const ConvGeometry& geometry, int64_t images, const Options& options)
    : g_(geometry),
      output_(geometry.output()),
      spacing_(options.spacing),
      given_(ceil_div(g_.input.h, spacing_.h), ceil_div(g_.input.w, spacing_.w)),
      unit_(options.in_pairs ? 2 : 1),
      units_(images * output_.h / unit_) {
  const int64_t wanted = ceil_div(units_, ceil_div(std::max<int64_t>(options.rows, 1), unit_));
  count_ = std::min(units_, round_up(wanted, options.multiple));
  for (int64_t index = 0; index < count_; ++index) {
    const Band band = (*this)[index];
    most_outputs_ = std::max(most_outputs_, band.pixels);
    most_rows_ = std::max(most_rows_, band.rows);
  }
}

Band Bands::operator[](int64_t index) const {
  const auto top_of = [&](int64_t row) {
    return row / output_.h * g_.padded().h + row % output_.h * g_.stride.h;
  };
  const IndexRange units = portion(units_, index, count_);
  const int64_t first = units.begin * unit_;
  const int64_t end = units.end * unit_;
  const int64_t top = top_of(first);
  return {first * output_.w, (end - first) * output_.w, top, top_of(end - 1) + g_.reach().h - top};
}

void Bands::find_corners(const Band& band, Pair steps, int64_t* corners) const {
  const Pair padded = g_.padded();
  const int64_t width = output_.w;
  int64_t h = band.pixel / width % output_.h;
  int64_t row = 0;
  for (const int64_t* end = corners + band.pixels; corners < end; corners += width) {
    for (int64_t w = 0, at = row * steps.h; w < width; ++w, at += steps.w) corners[w] = at;
    row += g_.stride.h;
    if (++h < output_.h) continue;
    row += padded.h - h * g_.stride.h;
    h = 0;
  }
}

Pieces Bands::pieces(const Band& band) const {
  const Pair padded = g_.padded();
  if (g_.pad_begin == Pair(0) && g_.pad_end == Pair(0) && spacing_ == Pair(1))
    return {{0, band.rows * padded.w, band.top * padded.w}};
  // A row has one run of given pixels, or one for each if they are spaced.
  const int64_t cropped = std::max<int64_t>(-g_.pad_begin.w, 0);
  const int64_t run = spacing_.w == 1 ? given_.w - cropped + std::min<int64_t>(g_.pad_end.w, 0) : 1;
  const int64_t runs = spacing_.w > 1 ? given_.w : int64_t{run > 0};
  Pieces list(2 * band.rows * runs + 1);
  auto next = list.begin();
  int64_t done = 0;
  const auto blank_until = [&](int64_t to) {
    if (to > done) *next++ = {done, to - done};
  };
  int64_t image = band.top / padded.h;
  int64_t h = band.top % padded.h - g_.pad_begin.h;
  for (int64_t row = 0; row < band.rows; ++row) {
    if (h >= 0 && h < g_.input.h && h % spacing_.h == 0) {
      const int64_t from = (image * given_.h + h / spacing_.h) * given_.w + cropped;
      for (int64_t i = 0; i < runs; ++i) {
        const int64_t to = row * padded.w + g_.pad_begin.w + cropped + i * spacing_.w;
        blank_until(to);
        *next++ = {to, run, from + i};
        done = to + run;
      }
    }
    if (++h < g_.input.h + g_.pad_end.h) continue;
    h = -g_.pad_begin.h;
    ++image;
  }
  blank_until(band.rows * padded.w);
  list.erase(next, list.end());
  return list;
}

Shape grid_offsets(Pair count, Pair steps) {
  Shape list(count.h * count.w);
  for (int64_t h = 0; h < count.h; ++h) {
    for (int64_t w = 0; w < count.w; ++w) list[h * count.w + w] = h * steps.h + w * steps.w;
  }
  return list;
}

}  // namespace stepgrad::detail::kernels
