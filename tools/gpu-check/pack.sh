# shellcheck shell=bash disable=SC2154
# Makes and opens the pack of tools/gpu-check.sh: a small copy of the repository's layout, with
# Fashion-MNIST and an archive of the programs. launch.sh describes that archive.

readonly archive=programs.tar.gz most_mebibytes=60

is_pack() { [[ -f $1/$archive && -f $1/tools/gpu-check.sh ]]; }

has_fashion_mnist() { [[ -f $data/train-images-idx3-ubyte.gz ]]; }

check_pack_folder() {
  ! is_pack . || refuse 'this is a pack already. Copy its folder, or run --pack in a clone.'
  [[ ! -e $1 || -d $1 ]] || refuse "$1 is a file. Give --pack a new or empty folder."
  [[ ! -e $1 || -z $(ls -A "$1") ]] || is_pack "$1" ||
    refuse "$1 holds other files. Give --pack a new or empty folder, or that of an earlier pack."
  [[ -z $data ]] || has_fashion_mnist ||
    refuse "$data has no train-images-idx3-ubyte.gz. Give --data the folder of Fashion-MNIST."
}

# gather_libraries FOLDER FILE...: copies all that the files link, sorted as launch.sh needs it.
gather_libraries() {
  local to=$1 listing library name
  shift
  listing=$(ldd "$@") || refuse 'ldd cannot read the programs. Run --pack where they were built.'
  [[ $listing != *'not found'* ]] ||
    refuse "$(grep -m1 'not found' <<<"$listing" | xargs). Run --pack where the programs were built."
  mkdir -p "$to"/{glibc,gcc,other}
  while read -r library; do
    case ${library##*/} in
      ld-*) cp "$library" "$to/glibc/loader" ;;
      libc.so.*)
        # NVIDIA's libraries link more parts of glibc, which must all be of one version.
        for name in c.so.6 m.so.6 dl.so.2 pthread.so.0 rt.so.1 util.so.1 resolv.so.2 \
          nss_files.so.2 nss_dns.so.2; do
          [[ ! -f ${library%/*}/lib$name ]] || cp "${library%/*}/lib$name" "$to/glibc"
        done
        ;;
      libstdc++.so.* | libgcc_s.so.*) cp "$library" "$to/gcc" ;;
      *) cp "$library" "$to/other" ;;
    esac
  done < <(sed -nE 's/^\t(.* => )?(\/.*) \(0x.*/\2/p' <<<"$listing" | sort -u)
  for library in "$to"/glibc/*; do rm -f "$to/other/${library##*/}"; done
  getconf GNU_LIBC_VERSION >"$to/glibc/version"
}

gather_programs() {
  local to=$1 program simulator=tests/gpu/simulator
  mkdir -p "$to"/{bin,loaders} "$to/$simulator"
  cp tools/gpu-check/launch.sh "$to"
  for program in "${program_paths[@]}"; do
    strip -o "$to/bin/${program##*/}" "$programs/$program"
    mkdir -p "$(dirname "$to/$program")"
    ln -sr "$to/launch.sh" "$to/$program"
    ln -s ../lib/glibc/loader "$to/loaders/${program##*/}"
  done
  cp -P "$programs/$simulator"/lib*.so.* "$to/$simulator"
  strip -o "$to/$simulator/libgpu_simulator.so" "$programs/$simulator/libgpu_simulator.so"
  gather_libraries "$to/lib" "${program_paths[@]/#/$programs/}" "$to/$simulator/libgpu_simulator.so"
}

make_pack() {
  local to=$1 mebibytes
  gather_programs "$scratch/programs"
  tar -C "$scratch/programs" -cf - . | gzip -3 >"$scratch/$archive"
  mkdir -p "$to" || refuse "cannot make $to. Give --pack a folder that you may write to."
  rm -rf "$to"/{tools,tests,bench/peers,LICENSE}
  cp -r --parents tools/{common.sh,gpu-check.sh,gpu-check} bench/peers/*.py \
    tests/data/reference LICENSE "$to"
  mv "$scratch/$archive" "$to"
  # shellcheck disable=SC2016
  printf '%s\n' '#!/usr/bin/env bash' 'exec bash "$(dirname "$0")/tools/gpu-check.sh" "$@"' \
    >"$to/gpu-check.sh"
  chmod +x "$to/gpu-check.sh"
  if ! has_fashion_mnist; then
    echo "gpu-check: packing no Fashion-MNIST, since $data has none. --data names its folder." >&2
  elif [[ ! $data -ef $to/fashion-mnist ]]; then
    mkdir -p "$to/fashion-mnist"
    cp "$data"/*-ubyte.gz "$to/fashion-mnist"
  fi

  mebibytes=$(du -sm --apparent-size "$to" | cut -f1)
  ((mebibytes <= most_mebibytes)) || refuse "$to takes $mebibytes MiB, and may take $most_mebibytes. \
Pack a release build, with fewer TUTTI_CUDA_ARCHITECTURES, into an empty folder."
  echo "Packed $mebibytes MiB. Copy $to to the machine, and run the gpu-check.sh in it."
}

unpack_programs() {
  mkdir "$1"
  tar -C "$1" --no-same-owner -xzf $archive ||
    refuse "cannot unpack $PWD/$archive. Copy the pack again, or give TMPDIR a folder with room."
  [[ -x $1/launch.sh ]] || refuse "no program may run in $1. Give TMPDIR another folder."
}
