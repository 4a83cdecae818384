#pragma once

#include "import/builder.hpp"

// A file's sizes hold the batch wherever its exporter has moved or merged it. These find the
// network of one sample, and make from that one for any batch. Both throw if they cannot.
namespace stepgrad::quant::importing {

/// What a network does to each sample, if it is sure to treat all `batch` alike and apart.
Network for_one_sample(const Network& network, int64_t batch, Builder& builder);

/// A network that does to each of kBatch samples what `one` does to its one. The batch is axis 0 of
/// every value, and no attribute or constant depends on its size.
Network for_each_sample(const Network& one, Builder& builder);

}  // namespace stepgrad::quant::importing
