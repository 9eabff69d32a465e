#include "image/layout.hpp"

#include <openssl/evp.h>

#include <memory>

#include "base/error.hpp"
#include "image/resample.hpp"

namespace turing::image {
namespace {

Tile::Digest digest_of(const Bitmap& pixels) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  const int32_t size[] = {pixels.width, pixels.height};
  Tile::Digest digest;
  if (!hash || EVP_DigestInit(hash.get(), EVP_sha256()) != 1 ||
      EVP_DigestUpdate(hash.get(), size, sizeof size) != 1 ||
      EVP_DigestUpdate(hash.get(), pixels.rgb.data(), pixels.rgb.size()) != 1 ||
      EVP_DigestFinal(hash.get(), digest.data(), nullptr) != 1)
    fail("OpenSSL could not compute SHA-256");
  return digest;
}

}  // namespace

std::vector<Tile> cut_tiles(Bitmap picture, const Layout& layout) {
  for (const Size size : layout.resizes) {
    const Size now{picture.width, picture.height};
    if (size != now) picture = resample(picture, {now}, size, layout.filter);
  }
  std::vector<Tile> tiles;
  for (const Layout::Cut& cut : layout.cuts) {
    Tile& tile = tiles.emplace_back(Tile{resample(picture, cut.region, cut.size, layout.filter)});
    tile.digest = digest_of(tile.pixels);
  }
  return tiles;
}

}  // namespace turing::image
