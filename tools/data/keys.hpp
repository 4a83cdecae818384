#pragma once

// What a model's metadata says about its data. docs/datasets.md lists the same.
namespace datasets::keys {

inline constexpr const char* kClasses = "classes";
inline constexpr const char* kPixelMax = "pixel_max";
inline constexpr const char* kLabelColumn = "label_column";
inline constexpr const char* kHeldOutFrom = "held_out_from";
/// "classes" or "values", if `quantize` knew what the outputs mean.
inline constexpr const char* kPredicts = "stepgrad_predicts";
/// "removed", if `quantize` has left logits where the model gave a softmax of them.
inline constexpr const char* kFinalSoftmax = "stepgrad_final_softmax";

}  // namespace datasets::keys
