//! Compresses and encrypts what passes the cluster's ports or waits in the lake.

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand;
use weir_core::{Error, Result, ResultExt};

pub type Secret = [u8; 32];

pub fn random<T: rand::RandomlyConstructable>() -> Result<T> {
    Ok(rand::generate(&rand::SystemRandom::new()).or_bug()?.expose())
}

pub struct Cipher(LessSafeKey);

impl Cipher {
    pub fn new(secret: &Secret) -> Result<Self> {
        Ok(Self(LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, secret).or_bug()?)))
    }

    /// It opens only with the same `label`.
    pub fn seal(&self, label: &[u8], plain: &[u8]) -> Result<Vec<u8>> {
        let (nonce, mut bytes) = (random::<[u8; 16]>()?, zstd::bulk::compress(plain, -1).or_bug()?);
        let nonce = &nonce[..NONCE_LEN];
        let once = Nonce::try_assume_unique_for_key(nonce).or_bug()?;
        self.0.seal_in_place_append_tag(once, Aad::from(label), &mut bytes).or_bug()?;
        bytes.extend_from_slice(nonce);
        Ok(bytes)
    }

    pub fn open(&self, label: &[u8], mut sealed: Vec<u8>) -> Result<Vec<u8>> {
        let nonce = sealed.split_off(sealed.len().saturating_sub(NONCE_LEN));
        let opened = Nonce::try_assume_unique_for_key(&nonce)
            .and_then(|nonce| self.0.open_in_place(nonce, Aad::from(label), &mut sealed))
            .map_err(|_| {
                Error::retry("cluster", "a task or its rows are damaged, or were not made for this lake")
            })?;
        zstd::decode_all(&*opened).or_bug()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_opens_that_is_altered_or_has_another_key_or_label() {
        let (cipher, other) = (Cipher::new(&[1; 32]).unwrap(), Cipher::new(&[2; 32]).unwrap());
        let sealed = cipher.seal(b"label", b"rows").unwrap();
        assert_eq!(cipher.open(b"label", sealed.clone()).unwrap(), b"rows");
        assert!(
            cipher.open(b"other", sealed.clone()).is_err() && other.open(b"label", sealed.clone()).is_err()
        );
        for place in 0..sealed.len() {
            let mut altered = sealed.clone();
            altered[place] ^= 1;
            assert!(
                cipher.open(b"label", altered).is_err()
                    && cipher.open(b"label", sealed[..place].into()).is_err()
            );
        }
    }
}
