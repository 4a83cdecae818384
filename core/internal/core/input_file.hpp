#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

namespace stepgrad::detail {

/// Bytes that are read in order. Errors give the cause, and leave naming the file to the caller.
class Input {
 public:
  Input() = default;
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;
  virtual ~Input() = default;

  /// Fills `into`, or as much of it as there are bytes left, and returns their count.
  virtual size_t read(std::span<char> into) = 0;
  /// Throws if it is known without reading that so many bytes cannot follow; `what` needs them.
  virtual void expect(int64_t count, const std::string& what) const = 0;

  /// The next bytes, or all that are left if those are fewer.
  std::string up_to(size_t count);
  /// The next bytes; if the input ends first, the error says that it did so within `part`.
  std::string take(size_t count, std::string_view part);
  /// Reads on to the end, where checksums are compared, and tells whether nothing came before it.
  bool ends() { return up_to(1).empty(); }

 protected:
  static void expect_at_most(int64_t left, int64_t count, const std::string& what);
};

/// A file or a pipe.
class InputFile final : public Input {
 public:
  explicit InputFile(const std::filesystem::path& path);
  ~InputFile() override;

  size_t read(std::span<char> into) override;
  void expect(int64_t count, const std::string& what) const override;

  /// Whether these bytes come next; they stay to be read.
  bool continues_with(std::string_view start);
  /// A pipe has none.
  std::optional<int64_t> size() const { return size_; }
  /// How far from the start the next byte is.
  int64_t place() const { return place_; }
  /// Goes on at another place of a file that has a size.
  void seek(int64_t place);

 private:
  int descriptor_;
  std::optional<int64_t> size_;
  int64_t place_ = 0;
  std::string ahead_;
};

/// The number that up to 8 bytes stand for, the lowest first.
uint64_t little_endian(std::string_view bytes);

/// The whole content of a file, or an error that names the file and the cause.
std::string read_file(const std::filesystem::path& path);

}  // namespace stepgrad::detail
