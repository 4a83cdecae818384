#pragma once

#include <string>
#include <string_view>
#include <vector>

// Pieces of C source, for the header of numbers and for generated code alike.
namespace stepgrad::quant::c {

/// Throws in the name of `caller` unless identifiers may start with `prefix`.
void check_prefix(std::string_view caller, const std::string& prefix);

/// The text with `prefix` for each @.
std::string with_prefix(std::string_view text, const std::string& prefix);

/// A name from a model with _ for all that an identifier cannot hold. No other form of it may be
/// written, not even in a comment.
std::string as_word(std::string name);

/// In hexadecimal, which is exact.
std::string float_literal(double value);

/// A static const array, in lines of limited width.
std::string array_definition(std::string_view type, const std::string& identifier,
                             const std::vector<std::string>& items);

}  // namespace stepgrad::quant::c
