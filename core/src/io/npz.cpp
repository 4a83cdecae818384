// An .npz file is a zip archive of .npy files.
#include "core/npz.hpp"

#include <zip.h>

#include <list>
#include <memory>

#include <stepgrad/core/files.hpp>
#include <stepgrad/core/npy.hpp>

#include "core/naming_file.hpp"
#include "io/npy_array.hpp"
#include "io/zip.hpp"

namespace stepgrad {

using namespace detail;

namespace {

constexpr std::string_view kMemberSuffix = ".npy";
constexpr zip_uint16_t kFirstOfJanuary1980 = (1 << 5) | 1;  // The first date that zip has.
constexpr zip_uint32_t kOrdinaryFile = 0100644U << 16;

using Source = std::unique_ptr<zip_source_t, void (*)(zip_source_t*)>;

// In memory, libzip fails only for want of it.
void expect(bool done) {
  if (!done) throw std::bad_alloc();
}

Source source_of(std::string_view bytes) {
  Source source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free);
  expect(source != nullptr);
  return source;
}

void fill(zip_source_t* target, const std::map<std::string, Tensor>& arrays) {
  std::list<std::string> contents;  // libzip reads them when it closes the archive.
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open_from_source(target, ZIP_TRUNCATE, nullptr), zip_discard);
  expect(archive != nullptr);
  zip_source_keep(target);  // The archive has taken over one reference.
  for (const auto& [key, values] : arrays) {
    const Source content = source_of(contents.emplace_back(npy_bytes(values)));
    const std::string name = key + std::string(kMemberSuffix);
    const zip_int64_t index = zip_file_add(archive.get(), name.c_str(), content.get(), 0);
    expect(index >= 0);
    zip_source_keep(content.get());
    expect(zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0 &&
           zip_file_set_dostime(archive.get(), index, 0, kFirstOfJanuary1980, 0) == 0 &&
           zip_file_set_external_attributes(archive.get(), index, 0, ZIP_OPSYS_UNIX,
                                            kOrdinaryFile) == 0);
  }
  zip_t* const closing = archive.release();
  if (zip_close(closing) == 0) return;
  zip_discard(closing);
  expect(false);
}

}  // namespace

StateDict load_npz(const std::filesystem::path& path) { return read_npz(path, nullptr); }

StateDict detail::read_npz(const std::filesystem::path& path, SkippedArrays* skipped) {
  StateDict arrays;
  const auto read_member = [&](const std::string& name, Input& content) {
    // Archivers add folders, and macOS adds a file of attributes beside each real one.
    if (!name.ends_with(kMemberSuffix) || name.starts_with("__MACOSX/")) return;
    const std::string key = name.substr(0, name.size() - kMemberSuffix.size());
    if (arrays.tensors.contains(key)) throw Error("the archive has two members of this name");
    try {
      arrays.tensors.emplace(key, read_npy(content));
    } catch (const UnsupportedType& error) {
      if (skipped == nullptr) throw;
      skipped->emplace(key, error.what());
    }
  };
  naming_file(path, [&] { read_zip(path, read_member); });
  return arrays;
}

void detail::write_npz(const std::filesystem::path& path,
                       const std::map<std::string, Tensor>& arrays) {
  const Source archive = source_of({});
  fill(archive.get(), arrays);
  zip_stat_t status;
  expect(zip_source_stat(archive.get(), &status) == 0 && zip_source_open(archive.get()) == 0);
  std::string bytes(status.size, '\0');
  expect(zip_source_read(archive.get(), bytes.data(), bytes.size()) == std::ssize(bytes));
  write_file(path, bytes);
}

}  // namespace stepgrad
