#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

struct gzFile_s;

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
};

/// A file or a pipe, as it is stored.
class InputFile final : public Input {
 public:
  explicit InputFile(const std::filesystem::path& path);
  ~InputFile() override;

  size_t read(std::span<char> into) override;
  void expect(int64_t count, const std::string& what) const override;

 private:
  std::optional<int64_t> size_;
  int descriptor_;
  int64_t place_ = 0;
};

/// A file or a pipe, unpacked if it is gzipped. Reading past the limit on expansion throws.
class UnpackedFile final : public Input {
 public:
  explicit UnpackedFile(const std::filesystem::path& path);
  ~UnpackedFile() override;

  size_t read(std::span<char> into) override;
  void expect(int64_t count, const std::string& what) const override;

  bool gzipped() const;

 private:
  size_t read_once(std::span<char> into);

  std::optional<int64_t> size_;
  gzFile_s* file_;
};

/// The size of a regular file; a pipe has none.
std::optional<int64_t> size_of_file(const std::filesystem::path& path);

/// Throws if `what` needs more bytes than are left.
void expect_left(int64_t left, int64_t count, const std::string& what);
/// Throws if `what` needs more bytes than deflate can make of `packed` ones.
void expect_inflatable(int64_t packed, int64_t count, const std::string& what);
/// Throws if the limits do not let a file of this size unpack to so many bytes.
void expect_expansion(int64_t size, uint64_t unpacked);

/// The number that up to 8 bytes stand for, the lowest first.
uint64_t little_endian(std::string_view bytes);

}  // namespace stepgrad::detail
