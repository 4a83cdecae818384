#pragma once

#include <stepgrad/stepgrad.hpp>

#include "data/samples.hpp"
#include "mnist_qat/history.hpp"
#include "mnist_qat/settings.hpp"

/// Trains to the end, from a checkpoint if asked. It writes one after each epoch, and before it
/// throws on Ctrl-C or SIGTERM. What stops all ranks alike is thrown on rank 0 alone, to be told
/// once.
History train(stepgrad::nn::Layer& net, const datasets::Samples& samples, const Settings& settings);
