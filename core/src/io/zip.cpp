// Members, each behind a local header; then a directory of them; then a record that locates the
// directory. A number too large for its field stands in a "zip64" extension instead.
#include "io/zip.hpp"

#include <algorithm>
#include <vector>

#include "core/fail.hpp"
#include "core/file_limits.hpp"
#include "core/inflated.hpp"

namespace stepgrad::detail {
namespace {

constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kEnd = "PK\5\6";
constexpr std::string_view kEnd64 = "PK\6\6";
constexpr std::string_view kLocator64 = "PK\6\7";
constexpr size_t kLocalHeaderBytes = 30;
constexpr size_t kDirectoryEntryBytes = 46;
constexpr size_t kEndBytes = 22;
constexpr size_t kEnd64Bytes = 56;
constexpr size_t kLocator64Bytes = 20;
constexpr uint64_t kStored = 0;
constexpr uint64_t kDeflated = 8;

struct Member {
  std::string name;
  bool encrypted;
  uint64_t method;
  uint64_t checksum;
  uint64_t size;
  uint64_t packed_size;
  uint64_t place;
};

[[noreturn]] void damaged(std::string_view cause) {
  throw Error(fmt::format("the archive is damaged: {}", cause));
}

uint64_t field(std::string_view record, size_t at, size_t size) {
  if (at + size > record.size()) damaged("a field is cut short");
  return little_endian(record.substr(at, size));
}

std::string record_at(InputFile& file, uint64_t place, std::string_view signature, size_t size) {
  if (place > static_cast<uint64_t>(*file.size())) damaged("it points beyond its end");
  file.seek(static_cast<int64_t>(place));
  std::string record = file.take(size, "a zip header");
  if (!record.starts_with(signature)) damaged("a header is not where it should be");
  return record;
}

struct Directory {
  uint64_t members;
  uint64_t place;
};

Directory find_directory(InputFile& file) {
  if (!file.continues_with(kLocalHeader) && !file.continues_with(kEnd)) {
    throw Error("this is not a zip archive, as .npz files are");
  }
  if (!file.size()) throw Error("an archive cannot be read from a pipe");
  // A comment of up to 65,535 bytes may follow the last record.
  constexpr int64_t kTail = kLocator64Bytes + kEndBytes + UINT16_MAX;
  file.seek(std::max<int64_t>(*file.size() - kTail, 0));
  const std::string tail = file.up_to(kTail);
  const size_t end =
      tail.size() < kEndBytes ? std::string::npos : tail.rfind(kEnd, tail.size() - kEndBytes);
  if (end == std::string::npos) throw Error("the archive is truncated: it has no directory");
  if (end < kLocator64Bytes || tail.compare(end - kLocator64Bytes, 4, kLocator64) != 0) {
    return {field(tail, end + 10, 2), field(tail, end + 16, 4)};
  }
  const std::string wide =
      record_at(file, field(tail, end - kLocator64Bytes + 8, 8), kEnd64, kEnd64Bytes);
  return {field(wide, 32, 8), field(wide, 48, 8)};
}

// Extensions are a tag, a length and that many bytes. That of zip64, with tag 1, holds just the
// numbers whose own fields are full.
void read_extensions(std::string_view extensions, Member& member) {
  for (size_t at = 0; at + 4 <= extensions.size(); at += 4 + field(extensions, at + 2, 2)) {
    if (field(extensions, at, 2) != 1) continue;
    std::string_view numbers = extensions.substr(at + 4, field(extensions, at + 2, 2));
    for (uint64_t* number : {&member.size, &member.packed_size, &member.place}) {
      if (*number != UINT32_MAX) continue;
      *number = field(numbers, 0, 8);
      numbers.remove_prefix(8);
    }
    return;
  }
}

std::vector<Member> read_directory(InputFile& file) {
  auto [count, place] = find_directory(file);
  if (count > limits::kTensors) {
    throw Error(fmt::format("it has {} members, and the limit is {}", count, limits::kTensors));
  }
  std::vector<Member> members;
  while (members.size() < count) {
    const std::string entry = record_at(file, place, kDirectoryEntry, kDirectoryEntryBytes);
    members.push_back({.name = file.take(field(entry, 28, 2), "a zip header"),
                       .encrypted = (field(entry, 8, 2) & 1) != 0,
                       .method = field(entry, 10, 2),
                       .checksum = field(entry, 16, 4),
                       .size = field(entry, 24, 4),
                       .packed_size = field(entry, 20, 4),
                       .place = field(entry, 42, 4)});
    read_extensions(file.take(field(entry, 30, 2), "a zip header"), members.back());
    place += entry.size() + field(entry, 28, 2) + field(entry, 30, 2) + field(entry, 32, 2);
  }
  return members;
}

// The bytes of one member, unpacked.
class Content final : public Input {
 public:
  Content(InputFile& file, const Member& member) : file_(file), member_(member) {
    if (member.method == kDeflated) inflated_.emplace(file, Inflated::Wrapper::None);
  }

  int64_t place() const { return inflated_ ? inflated_->place() : file_.place(); }

  size_t read(std::span<char> into) override {
    if (member_.encrypted) throw Error("it is encrypted");
    if (member_.method != kStored && member_.method != kDeflated) {
      throw Error(
          fmt::format("it is compressed by method {}; only deflate is supported", member_.method));
    }
    into = into.first(std::min<uint64_t>(into.size(), left_));
    if (into.empty()) return 0;
    if ((inflated_ ? inflated_->read(into) : file_.read(into)) < into.size()) {
      damaged("the member is shorter than the directory says");
    }
    checksum_ = crc32_z(checksum_, reinterpret_cast<const Bytef*>(into.data()), into.size());
    left_ -= into.size();
    if (left_ == 0 && checksum_ != member_.checksum) damaged("the member's checksum is wrong");
    return into.size();
  }

  void expect(int64_t count, const std::string& what) const override {
    expect_at_most(static_cast<int64_t>(left_), count, what);
    inflated_ ? inflated_->expect(count, what) : file_.expect(count, what);
  }

 private:
  InputFile& file_;
  const Member& member_;
  std::optional<Inflated> inflated_;
  uint64_t left_ = member_.size;
  uLong checksum_ = 0;
};

}  // namespace

void read_zip(InputFile& file,
              const std::function<void(const std::string& name, Input& content)>& visit) {
  std::vector<Member> members = read_directory(file);
  uint64_t unpacked = 0;
  for (const Member& member : members) {
    expect_expansion(file, member.size);
    unpacked += member.size;
  }
  expect_expansion(file, unpacked);

  std::ranges::sort(members, {}, &Member::place);
  uint64_t used = 0;
  for (const Member& member : members) {
    try {
      // Members that share their data would make reading quadratic.
      if (member.place < used) damaged("the member overlaps another");
      const std::string header = record_at(file, member.place, kLocalHeader, kLocalHeaderBytes);
      file.take(field(header, 26, 2) + field(header, 28, 2), "a zip header");
      Content content(file, member);
      visit(member.name, content);
      used = content.place();
    } catch (const Error& error) {
      throw Error(fmt::format("member \"{}\": {}", member.name, error.what()));
    }
  }
}

}  // namespace stepgrad::detail
